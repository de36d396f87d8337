//go:build race

package rma_test

import (
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// In these tests one rank watches a value change, and receives no message that would order the accesses.
// It is the race detector that would fail them.

func TestAtomicUpdatesAreNoRace(t *testing.T) {
	const few, many = 1, 64
	conform(t, func(r *rank) {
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
			if taken = turn == r.Rank(); taken {
				turn++
			}
			must(w.Unlock(r.ctx, 0))
		}
		must(w.Free(r.ctx))
	})
}
