package rma_test

import (
	"runtime"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/rma"
)

// scenario is what a job does before an operation is measured. No scenario should change the operation's cost.
type scenario struct {
	name              string
	death             bool
	windows, requests int
}

// measure runs the body on rank 0, with a shared lock on rank 1, after a scenario.
func (s setting) measure(t testing.TB, p scenario, body func(*rank, *rma.Window[int])) {
	s.run(t, func(r *rank) {
		for range p.windows {
			_, done := open[int](r, 1)
			defer done()
		}
		w, done := open[int](r, 1)
		defer done()
		_ = r.Barrier(r.ctx) // the last rank may die before its last message leaves
		if p.death && r.Rank() == ranks-1 {
			panic(errDies)
		}
		if r.Rank() == 0 {
			if p.death {
				blames(errorOf(comm.Recv[byte](r.ctx, r.Comm, nil, ranks-1, 0)), ranks-1)
			}
			must(w.Lock(r.ctx, rma.Shared, 1))
			for range p.requests {
				w.Rget(r.ctx, []int{0}, 1, 0)
			}
			must(w.Flush(r.ctx, 1))
			body(r, w)
			must(w.Unlock(r.ctx, 1))
		}
		must(w.Free(r.ctx))
	})
}

var element = []int{1}

var operations = []struct {
	name string
	run  func(*rank, *rma.Window[int])
}{
	{"PutFlush", func(r *rank, w *rma.Window[int]) { must(w.Put(r.ctx, element, 1, 0), w.Flush(r.ctx, 1)) }},
	{"PutAndGetSubarray", func(r *rank, w *rma.Window[int]) {
		part := comm.Subarray{Shape: []int{1, 1}, Start: []int{0, 0}, Size: []int{1, 1}}
		must(w.PutSubarray(r.ctx, element, part, 1, 0, part), w.GetSubarray(r.ctx, element, part, 1, 0, part))
	}},
	{"RgetFlush", func(r *rank, w *rma.Window[int]) { w.Rget(r.ctx, element, 1, 0); must(w.Flush(r.ctx, 1)) }},
	{"FetchAndOp", func(r *rank, w *rma.Window[int]) { got(rma.FetchAndOp(r.ctx, w, 1, 1, 0, comm.Sum)) }},
	{"LockUnlock", func(r *rank, w *rma.Window[int]) { must(w.Lock(r.ctx, rma.Exclusive, 2), w.Unlock(r.ctx, 2)) }},
}

func TestOperationsOnALocalPeerAllocateNothingAfterADeath(t *testing.T) {
	settings[0].measure(t, scenario{death: true}, func(r *rank, w *rma.Window[int]) {
		for _, op := range operations {
			if allocations := testing.AllocsPerRun(1000, func() { op.run(r, w) }); allocations > 0 && !race.Enabled {
				t.Errorf("%s allocates %v times", op.name, allocations)
			}
		}
	})
}

func TestTheTargetOfAGetAccumulateReusesItsReplyBuffer(t *testing.T) {
	const length, calls = 4000, 200
	settings[1].run(t, func(r *rank) {
		w, done := open[int](r, length)
		defer done()
		if r.Rank() == 0 {
			must(w.Lock(r.ctx, rma.Shared, 1))
			src, old := slices.Repeat([]int{1}, length), make([]int, length)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for call := range calls {
				must(rma.GetAccumulate(r.ctx, w, src, old, 1, 0, comm.Sum))
				if old[0] != call || old[length-1] != call {
					t.Errorf("call %d gives %d and %d", call, old[0], old[length-1])
				}
			}
			runtime.ReadMemStats(&after)
			if each := (after.TotalAlloc - before.TotalAlloc) / calls; each > 8*length/2 && !race.Enabled {
				t.Errorf("each call allocates %d bytes", each)
			}
			must(w.Unlock(r.ctx, 1))
		}
		must(w.Free(r.ctx))
	})
}

func BenchmarkOperations(b *testing.B) {
	scenarios := []scenario{{name: "fresh"}, {name: "death", death: true}, {name: "windows", windows: 300}, {name: "requests", requests: 100_000}}
	for _, s := range settings[:2] {
		for _, op := range operations {
			for _, p := range scenarios {
				b.Run(s.name+"/"+op.name+"/"+p.name, func(b *testing.B) {
					s.measure(b, p, func(r *rank, w *rma.Window[int]) {
						for b.Loop() {
							op.run(r, w)
						}
					})
				})
			}
		}
	}
}
