package rma_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// action is one call on a register or a lock.
type action struct {
	name            string
	value, expected int64
}

// history records calls from all ranks, on one clock.
type history struct {
	clock atomic.Int64
	mu    sync.Mutex
	calls []porcupine.Operation
}

func (h *history) record(client int, a action, call func() int64) {
	start := h.clock.Add(1)
	result := call()
	end := h.clock.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, porcupine.Operation{ClientId: client, Input: a, Call: start, Output: result, Return: end})
}

func (h *history) check(step func(state int64, a action, result int64) (bool, int64)) porcupine.CheckResult {
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return int64(0) },
		Step: func(state, input, output any) (bool, any) { return step(state.(int64), input.(action), output.(int64)) },
	}, h.calls, time.Minute)
}

func register(state int64, a action, old int64) (bool, int64) {
	switch {
	case a.name == "accumulate":
		return true, state + a.value
	case a.name == "add" || a.name == "add in bulk":
		return old == state, state + a.value
	case a.name == "replace", a.name == "swap" && a.expected == state:
		return old == state, a.value
	}
	return old == state, state
}

// readersWriter's state is the number of readers, or -1 for a writer.
func readersWriter(state int64, a action, _ int64) (bool, int64) {
	if a.name == "unlock" {
		return state*a.value > 0, state - a.value
	}
	return state == 0 || state > 0 && a.value > 0, state + a.value
}

func TestAtomicsAreLinearizable(t *testing.T) {
	for _, s := range settings {
		var h history
		s.run(t, func(r *rank) {
			const length = 64
			w, done := open[int64](r, length)
			defer done()
			must(w.LockAll(r.ctx))
			random, last := rand.New(rand.NewPCG(1, uint64(r.Rank()))), int64(0)
			for i := range 400 {
				if i%10 == 0 {
					r.barrier() // or the local peers would be done before the others began
				}
				a := action{value: random.Int64N(100), expected: last}
				calls := map[string]func() int64{
					"add":     func() int64 { return got(rma.FetchAndOp(r.ctx, w, a.value, 1, 0, comm.Sum)) },
					"replace": func() int64 { return got(rma.FetchAndOp(r.ctx, w, a.value, 1, 0, comm.Replace)) },
					"read":    func() int64 { return got(rma.FetchAndOp(r.ctx, w, 0, 1, 0, comm.NoOp)) },
					"swap":    func() int64 { return got(rma.CompareAndSwap(r.ctx, w, a.expected, a.value, 1, 0)) },
					"accumulate": func() int64 {
						must(rma.Accumulate(r.ctx, w, []int64{a.value}, 1, 0, comm.Sum), w.Flush(r.ctx, 1))
						return last
					},
					"add in bulk": func() int64 {
						values := sequence[int64](length, int(a.value))
						must(rma.GetAccumulate(r.ctx, w, values, values, 1, 0, comm.Sum))
						return values[0]
					},
				}
				a.name = []string{"add", "replace", "read", "swap", "accumulate", "add in bulk"}[random.IntN(len(calls))]
				h.record(r.Rank(), a, func() int64 { last = calls[a.name](); return last })
			}
			must(w.UnlockAll(r.ctx), w.Free(r.ctx))
		})
		if result := h.check(register); result != porcupine.Ok {
			t.Errorf("%s: the history of %d calls is %s", s.name, len(h.calls), result)
		}
	}
}

func TestLocksAreLinearizable(t *testing.T) {
	for _, s := range settings {
		var h history
		s.run(t, func(r *rank) {
			w, done := open[int64](r, 1)
			defer done()
			random := rand.New(rand.NewPCG(2, uint64(r.Rank())))
			for i := range 200 {
				if i%10 == 0 {
					r.barrier()
				}
				kind, weight := rma.Shared, int64(1)
				if random.IntN(2) == 0 {
					kind, weight = rma.Exclusive, -1
				}
				h.record(r.Rank(), action{name: "lock", value: weight}, func() int64 { must(w.Lock(r.ctx, kind, 1)); return 0 })
				got(rma.FetchAndOp(r.ctx, w, 1, 1, 0, comm.Sum))
				h.record(r.Rank(), action{name: "unlock", value: weight}, func() int64 { must(w.Unlock(r.ctx, 1)); return 0 })
			}
			must(w.Free(r.ctx))
		})
		if result := h.check(readersWriter); result != porcupine.Ok {
			t.Errorf("%s: the history of %d calls is %s", s.name, len(h.calls), result)
		}
	}
}

func TestTheModelsRefuseWhatTheyShould(t *testing.T) {
	var lostUpdate, twoWriters history
	for client := range 2 {
		lostUpdate.record(client, action{name: "add", value: 1}, func() int64 { return 0 })
		twoWriters.record(client, action{name: "lock", value: -1}, func() int64 { return 0 })
	}
	if lostUpdate.check(register) != porcupine.Illegal || twoWriters.check(readersWriter) != porcupine.Illegal {
		t.Error("a wrong history passes")
	}
}
