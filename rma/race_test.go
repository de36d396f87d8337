//go:build race

package rma_test

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

// unordered runs two accesses on two ranks, one after the other, in an order that the detector cannot see.
type unordered struct{ ready, done atomic.Int32 }

func unseen(step func()) {
	runtime.RaceDisable()
	defer runtime.RaceEnable()
	step()
}

func awaitUnseen(counter *atomic.Int32, want int32) {
	unseen(func() {
		for counter.Load() != want {
			runtime.Gosched()
		}
	})
}

// run makes the two accesses. It keeps the ranks from making any other call meanwhile, because a message between the
// accesses could order them.
func (u *unordered) run(r *rank, firstRank int, first func(), secondRank int, second func()) {
	unseen(func() { u.ready.Add(1) })
	awaitUnseen(&u.ready, ranks)
	switch r.Rank() {
	case firstRank:
		first()
		unseen(func() { u.done.Add(1) })
	case secondRank:
		awaitUnseen(&u.done, 1)
		second()
		unseen(func() { u.done.Add(1) })
	}
	awaitUnseen(&u.done, 2)
}

// races are programs with a race on rank 1's part, and the settings to run them in.
var races = map[string]struct {
	settings []setting
	program  func(*rank, *unordered)
}{
	"a store and a Put": {settings, func(r *rank, u *unordered) {
		w, done := open[int](r, 1)
		defer done()
		must(w.Fence(r.ctx))
		u.run(r, 1, func() { w.Local()[0] = 1 }, 3, func() { must(w.Put(r.ctx, []int{2}, 1, 0)) })
		must(w.Free(r.ctx))
	}},
	"a Put and a Get": {settings[:3], func(r *rank, u *unordered) {
		w, done := open[int](r, 1)
		defer done()
		must(w.Fence(r.ctx))
		u.run(r, 3, func() { must(w.Put(r.ctx, []int{2}, 1, 0)) }, 0, func() { must(w.Get(r.ctx, []int{0}, 1, 0)) })
		must(w.Free(r.ctx))
	}},
	"a PutSubarray and a GetSubarray": {settings[:2], func(r *rank, u *unordered) {
		w, done := open[int](r, 4)
		defer done()
		column := comm.Subarray{Shape: []int{2, 2}, Start: []int{0, 1}, Size: []int{2, 1}}
		must(w.Fence(r.ctx))
		u.run(r, 3, func() { must(w.PutSubarray(r.ctx, []int{1, 2}, comm.Subarray{}, 1, 0, column)) },
			0, func() { must(w.GetSubarray(r.ctx, []int{0, 0}, comm.Subarray{}, 1, 0, column)) })
		must(w.Free(r.ctx))
	}},
	"two Puts under shared locks": {settings[:1], func(r *rank, u *unordered) {
		w, done := open[int](r, 1)
		defer done()
		put := func() { must(w.Lock(r.ctx, rma.Shared, 1), w.Put(r.ctx, []int{2}, 1, 0), w.Unlock(r.ctx, 1)) }
		u.run(r, 0, put, 3, put)
		must(w.Free(r.ctx))
	}},
	// Here the faster rank goes on to the next fence, which must not order the slower one after its Put.
	"two Puts between fences": {settings[:1], func(r *rank, _ *unordered) {
		w, done := open[int](r, 1)
		defer done()
		must(w.Fence(r.ctx))
		if r.Rank() >= 2 {
			must(w.Put(r.ctx, []int{2}, 1, 0))
		}
		must(w.Fence(r.ctx), w.Free(r.ctx))
	}},
	"two stores to a shared window": {settings[:1], func(r *rank, u *unordered) {
		w := got(win.AllocateShared[int](r.ctx, r.Comm, 1))
		defer w.Close()
		store := func() { w.All()[1] = r.Rank() }
		u.run(r, 0, store, 3, store)
		must(w.Free(r.ctx))
	}},
}

// Each race runs in a child process, because a race fails the process in which it happens.
func TestTheRaceDetectorSeesWindows(t *testing.T) {
	const variable = "RMA_TEST_RACE"
	for name, race := range races {
		for _, s := range race.settings {
			id := name + " on " + s.name
			switch os.Getenv(variable) {
			case id:
				var u unordered
				s.run(t, func(r *rank) { race.program(r, &u) })
			case "":
				child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
				child.Env = append(os.Environ(), variable+"="+id, "GORACE=atexit_sleep_ms=0")
				output, err := child.CombinedOutput()
				if err == nil || !strings.Contains(string(output), "DATA RACE") || !strings.Contains(string(output), "race_test.go") {
					t.Errorf("%s went unreported: %v\n%s", id, err, output)
				}
			}
		}
	}
}

func TestAWatchedWindowsMemoryGoesBackToTheHeap(t *testing.T) {
	const length = 1 << 17
	settings[0].run(t, func(r *rank) {
		for range 10 {
			w, done := open[int](r, length)
			w.Local()[length-1] = 1
			must(w.Free(r.ctx))
			done()
			runtime.GC()
			reused := make([]int, ranks*length)
			reused[r.Rank()*length] = 1 // it faults if the pages are still inaccessible
		}
	})
}

// In these tests one rank watches a value change, and receives no message that would order the accesses.
// It is the race detector that would fail them.

func TestAtomicUpdatesAreNoRace(t *testing.T) {
	const few, many = 1, 64
	inEverySetting(t, func(r *rank) {
		for _, count := range []struct{ written, read int }{{few, many}, {many, few}, {many, many}} {
			w, done := open[int](r, many)
			must(w.Fence(r.ctx))
			switch r.Rank() {
			case 0:
				for seen := make([]int, count.read); seen[0] == 0; {
					must(rma.GetAccumulate(r.ctx, w, nil, seen, 0, 0, comm.NoOp))
				}
			case 3:
				must(rma.Accumulate(r.ctx, w, sequence[int](count.written, 1), 0, 0, comm.Sum), w.Flush(r.ctx, 0))
			}
			must(w.Free(r.ctx))
			done()
		}
	})
}

func TestAVariableThatALockGuardsIsNoRace(t *testing.T) {
	turn := 0
	settings[0].run(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		for taken := false; !taken; time.Sleep(time.Millisecond) { // a contended lock is passed on by a message
			must(w.Lock(r.ctx, rma.Exclusive, 0))
			taken = turn == r.Rank()
			if taken {
				turn++
			}
			must(w.Unlock(r.ctx, 0))
		}
		must(w.Free(r.ctx))
	})
}

func TestDataBehindAnAtomicFlagIsNoRace(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int64](r, 2)
		defer done()
		must(w.LockAll(r.ctx))
		next := r.next(1)
		must(w.Put(r.ctx, []int64{7}, next, 1), w.Flush(r.ctx, next))
		must(rma.Accumulate(r.ctx, w, []int64{1}, next, 0, comm.Replace), w.Flush(r.ctx, next))
		for atomic.LoadInt64(&w.Local()[0]) == 0 {
			runtime.Gosched()
		}
		same(w.Local()[1], 7)
		must(w.UnlockAll(r.ctx), w.Free(r.ctx))
	})
}
