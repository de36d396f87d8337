package match

import (
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"
)

type entry struct{ item[entry] }

func (x *index[T]) tableBytes() (size int) {
	for _, table := range x.tables {
		size += cap(table) * int(reflect.TypeFor[chain[T]]().Size())
	}
	return size
}

// The queues grow well past unindexedScanDepth and empty again, so that indexes are built, kept up and dropped.
func TestQueueFindsWhatAScanFinds(t *testing.T) {
	for _, ofPatterns := range []bool{false, true} {
		r := rand.New(rand.NewPCG(1, 0))
		draw := func(pattern bool) key {
			k := key{r.Int32N(6), r.Int32N(6)}
			if pattern && r.IntN(4) == 0 {
				return k.widen(shape(r.IntN(int(shapes))))
			}
			return k
		}
		var q queue[entry]
		var plain []*entry
		indexed := 0
		for step := range 50_000 {
			if growing := step/1000%2 == 0; growing == (r.IntN(4) > 0) {
				e := &entry{}
				e.key, e.order, e.owner = draw(ofPatterns), uint64(step), e
				q.add(&e.item)
				plain = append(plain, e)
			} else if len(plain) > 0 {
				i := r.IntN(len(plain))
				q.drop(&plain[i].item)
				plain = slices.Delete(plain, i, i+1)
			}
			k := draw(!ofPatterns)
			search, matches := q.firstMatchedBy, func(e *entry) bool { return k.matches(e.key) }
			if ofPatterns {
				search, matches = q.firstMatching, func(e *entry) bool { return e.matches(k) }
			}
			var want *entry
			if i := slices.IndexFunc(plain, matches); i >= 0 {
				want = plain[i]
			}
			if got := search(k); got != want {
				t.Fatalf("step %d: %v finds %+v, want %+v", step, k, got, want)
			}
			if q.index != nil {
				indexed++
				if size := q.index.tableBytes(); size > len(plain)*indexBytesPerItem {
					t.Fatalf("step %d: the index of %d items takes %d bytes", step, len(plain), size)
				}
			}
		}
		if indexed == 0 {
			t.Error("no search used an index")
		}
	}
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMessagesOfDistinctTagsAndTheirIndexStayWithinTheBudget(t *testing.T) {
	const blocks, senders = 16 << 10, 8
	x := &exchange{world: newWorld(smallSizes, append([]int{blocks}, make([]int, senders)...)...), t: t}
	m, tag := x.machines[0], 0
	for from := 1; from <= senders; from++ {
		p := m.peer(int32(from))
		for range 20 {
			m.growWindow(p)
		}
		m.grant(p)
		x.run()
		for ; p.outstanding() > 0; tag++ {
			x.channel(from).TrySendEager(Buffer{Elem: 1}, 0, tag)
			x.run()
		}
	}
	if m.pool.available != 0 {
		t.Fatalf("%d blocks are not lent", m.pool.available)
	}
	before := liveHeap()
	for _, pattern := range [][2]int{{senders, AnyTag}, {AnySource, tag - 1}, {senders, tag - 1}} {
		x.iprobeFinds(pattern[0], pattern[1])
	}
	if used := m.Queued() + liveHeap() - before; used > blocks*blockSize {
		t.Errorf("the messages and their index take %d bytes of %d", used, blocks*blockSize)
	}
	runtime.KeepAlive(x)
}
