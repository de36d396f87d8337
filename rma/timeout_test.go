package rma_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// remoteSettings are those in which the last rank reaches rank 0 by messages, and can queue them there.
var remoteSettings = []setting{settings[2], {"one node over own memory", "Create", 1, comm.DefaultRecvBudget}}

// runConcurrently runs subtests that mostly wait, without the limit that t.Parallel puts on their number.
func runConcurrently(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	done := make(chan bool)
	for name, test := range tests {
		go func() { done <- t.Run(name, test) }()
	}
	for range tests {
		<-done
	}
}

func TestTheNextHolderComesAfterQueuedOperations(t *testing.T) {
	const target, next, first, length = 0, 1, ranks - 1, 1 << 19
	// Each holder has two updates queued at the target. It calls handOver when it is done with the lock.
	holders := map[string]struct {
		kind rma.LockKind
		end  func(r *rank, w *rma.Window[int], handOver func())
	}{
		"Unlock gives up": {rma.Exclusive, func(r *rank, w *rma.Window[int], handOver func()) {
			read := make([]int, length-2)
			request := w.Rget(r.ctx, read, target, 2)
			is(w.Unlock(r.cancelled(), target), context.Canceled)
			handOver()
			must(request.Wait(r.ctx))
			same(slices.Max(read), 0)
		}},
		"Unlock gives up, then Close": {rma.Exclusive, func(r *rank, w *rma.Window[int], handOver func()) {
			is(w.Unlock(r.cancelled(), target), context.Canceled)
			must(w.Close())
			handOver()
		}},
		"Close with a shared lock": {rma.Shared, func(r *rank, w *rma.Window[int], handOver func()) {
			must(w.Close())
			handOver()
		}},
	}
	tests := map[string]func(*testing.T){}
	for name, holder := range holders {
		for _, s := range remoteSettings {
			tests[name+"/"+s.name] = func(t *testing.T) {
				s.run(t, func(r *rank) {
					w, done := open[int](r, length)
					defer done()
					switch r.Rank() {
					case target:
						resume := got(w.StallServer(r.ctx))
						r.signal(first)
						r.awaitSignal(next)
						resume()
					case first:
						r.awaitSignal(target)
						must(w.Lock(r.ctx, holder.kind, target))
						must(rma.Accumulate(r.ctx, w, []int{1}, target, 0, comm.Sum), w.Put(r.ctx, []int{2}, target, 1))
						holder.end(r, w, func() { r.signal(next) })
					case next:
						r.awaitSignal(first)
						// A lock that is handed on too early has this long to arrive.
						resume := time.AfterFunc(700*time.Millisecond, func() { comm.Isend[byte](r.Comm, nil, target, 0) })
						must(w.Lock(r.ctx, rma.Exclusive, target))
						if resume.Stop() {
							panic("the lock was handed on while the target was stalled")
						}
						seen := make([]int, 2)
						must(w.Put(r.ctx, []int{3}, target, length-1), w.Get(r.ctx, seen, target, 0), w.Unlock(r.ctx, target))
						same(seen, []int{1, 2})
					}
					r.barrier()
				})
			}
		}
	}
	runConcurrently(t, tests)
}

// retryUnderTimeouts repeats a call, each time with a new short timeout, for as long as it returns the error of its
// context.
func (r *rank) retryUnderTimeouts(random *rand.Rand, call func(context.Context) error) {
	for limit := time.Microsecond; ; limit += limit / 2 {
		ctx, cancel := context.WithTimeout(r.ctx, time.Duration(random.Int64N(int64(limit))))
		err := call(ctx)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || r.ctx.Err() != nil {
			must(err)
			return
		}
	}
}

func TestAnUpdateThatTimesOutHasNoEffect(t *testing.T) {
	const rounds, length = 5, 40_000 // several pieces on either route
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, length)
		defer done()
		random := rand.New(rand.NewPCG(1, uint64(r.Rank())))
		ones, old := slices.Repeat([]int{1}, length), make([]int, length)
		must(w.Fence(r.ctx))
		for range rounds {
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return rma.Accumulate(ctx, w, ones, 0, 0, comm.Sum) })
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return rma.GetAccumulate(ctx, w, ones, old, 0, 0, comm.Sum) })
			r.retryUnderTimeouts(random, func(ctx context.Context) error {
				return rma.RgetAccumulate(ctx, w, ones, old, 0, 0, comm.Sum).Wait(r.ctx)
			})
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return errorOf(rma.FetchAndOp(ctx, w, 1, 1, 0, comm.Sum)) })
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return w.Get(ctx, old, 2, 0) })
			r.retryUnderTimeouts(random, func(ctx context.Context) error {
				if r.Rank() != 0 { // Puts of several ranks to one place would race
					return nil
				}
				return w.Put(ctx, ones, 3, 0)
			})
			r.retryUnderTimeouts(random, w.FlushAll)
		}
		must(w.Fence(r.ctx))
		switch r.Rank() {
		case 0:
			sameElements(w.Local(), slices.Repeat([]int{3 * rounds * ranks}, length))
		case 1:
			same(w.Local()[0], rounds*ranks)
		case 3:
			sameElements(w.Local(), ones)
		}
		must(w.Free(r.ctx))
	})
}

func TestLocksAndEpochsWorkUnderShortTimeouts(t *testing.T) {
	const rounds = 10
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 2)
		defer done()
		random := rand.New(rand.NewPCG(2, uint64(r.Rank())))
		for round := range rounds {
			value := []int{0}
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return w.Lock(ctx, rma.Exclusive, 0) })
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return w.Get(ctx, value, 0, 0) })
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return w.Put(ctx, []int{value[0] + 1}, 0, 0) })
			if err := w.Unlock(r.cancelled(), 0); !errors.Is(err, context.Canceled) {
				must(err)
			}

			must(w.Post([]int{r.next(ranks - 1)}))
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return w.Start(ctx, []int{r.next(1)}) })
			r.retryUnderTimeouts(random, func(ctx context.Context) error { return w.Put(ctx, []int{round}, r.next(1), 1) })
			r.retryUnderTimeouts(random, w.Complete)
			r.retryUnderTimeouts(random, w.Wait)
			same(w.Local()[1], round)
		}
		must(w.Fence(r.ctx))
		if r.Rank() == 0 {
			same(w.Local()[0], rounds*ranks)
		}
		must(w.Free(r.ctx))
	})
}

func TestAnUpdateThatStallsIsCutAndStillFlushed(t *testing.T) {
	t.Parallel()
	const target, origin = 0, ranks - 1
	settings[2].run(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		must(w.Fence(r.ctx))
		switch r.Rank() {
		case target:
			resume := got(w.StallServer(r.ctx))
			r.signal(origin)
			r.awaitSignal(origin)
			resume()
		case origin:
			r.awaitSignal(target)
			err := context.DeadlineExceeded
			for errors.Is(err, context.DeadlineExceeded) && r.ctx.Err() == nil { // until one is sent in time
				err = r.withShortTimeout(func(ctx context.Context) error { return errorOf(rma.FetchAndOp(ctx, w, 1, target, 0, comm.Sum)) })
			}
			is(err, comm.ErrCut)
			is(r.withShortTimeout(w.FlushAll), context.DeadlineExceeded)
			r.signal(target)
		}
		must(w.Fence(r.ctx))
		if r.Rank() == target {
			same(w.Local()[0], 1)
		}
	})
}

func TestAFenceThatTimesOutInItsFlushFailsEverywhere(t *testing.T) {
	t.Parallel()
	const target, origin = 0, ranks - 1
	settings[2].run(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		must(w.Fence(r.ctx))
		if r.Rank() == target {
			defer got(w.StallServer(r.ctx))()
		}
		r.barrier()
		if r.Rank() == origin {
			must(rma.Accumulate(r.ctx, w, []int{1}, target, 0, comm.Sum))
			is(r.withShortTimeout(w.Fence), context.DeadlineExceeded)
		} else {
			fails[*comm.RankLeftError](w.Fence(r.ctx))
		}
		r.barrier()
	})
}

// absentPeerCalls wait for rank 0, which holds its own exclusive lock and a shared one on rank 1 if locked is set.
var absentPeerCalls = map[string]struct {
	locked, succeeds bool
	call             func(context.Context, *rma.Window[int]) error
}{
	"Start": {call: func(ctx context.Context, w *rma.Window[int]) error { return w.Start(ctx, []int{0}) }},
	"Wait": {call: func(ctx context.Context, w *rma.Window[int]) error {
		must(w.Post([]int{0}))
		return w.Wait(ctx)
	}},
	"Fence": {call: func(ctx context.Context, w *rma.Window[int]) error { return w.Fence(ctx) }},
	"Free":  {succeeds: true, call: func(ctx context.Context, w *rma.Window[int]) error { return w.Free(ctx) }},
	"Lock behind a writer": {locked: true, call: func(ctx context.Context, w *rma.Window[int]) error {
		return w.Lock(ctx, rma.Shared, 0)
	}},
	"Lock behind a reader": {locked: true, succeeds: true, call: func(ctx context.Context, w *rma.Window[int]) error {
		return errors.Join(w.Lock(ctx, rma.Exclusive, 1), w.Unlock(ctx, 1))
	}},
}

func TestCallsEndAlikeUnderEveryContextWithAnAbsentPeer(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for _, absence := range []string{"finalizes", "closes", "frees", "dies"} {
		for _, s := range []setting{settings[0], settings[4]} {
			tests[absence+"/"+s.name] = func(t *testing.T) { s.run(t, func(r *rank) { callWithAnAbsentPeer(r, absence) }) }
		}
	}
	runConcurrently(t, tests)
}

func callWithAnAbsentPeer(r *rank, absence string) {
	var calls []func() error
	for _, name := range slices.Sorted(maps.Keys(absentPeerCalls)) {
		c := absentPeerCalls[name]
		if c.locked && absence == "frees" {
			continue
		}
		w, done := open[int](r, 1)
		if r.Rank() == 0 {
			if c.locked {
				must(w.Lock(r.ctx, rma.Exclusive, 0), w.Lock(r.ctx, rma.Shared, 1))
			}
			if end := map[string]func() error{"closes": w.Close, "frees": func() error { return w.Free(r.ctx) }}[absence]; end != nil {
				calls = append(calls, end)
			}
			continue
		}
		defer done()
		ctx := []context.Context{r.ctx, context.Background()}[r.Rank()%2]
		succeeds := c.succeeds && (absence != "dies" || !c.locked) // a lock that a dead rank held is never handed on
		calls = append(calls, func() error {
			err := c.call(ctx, w)
			_, left := errors.AsType[*comm.RankLeftError](err)
			_, failed := errors.AsType[*comm.RankFailedError](err)
			if succeeds && err != nil || !succeeds && !left && !failed {
				return errors.Join(fmt.Errorf("%s ended wrongly", name), err)
			}
			if absence == "frees" {
				return w.Close()
			}
			return nil
		})
	}
	_ = r.Barrier(r.ctx) // rank 0 has entered it, even if it dies before its last message leaves
	if r.Rank() == 0 && absence == "dies" {
		panic(errDies)
	}
	var next atomic.Int32
	inGoroutines(len(calls), func() error { return calls[next.Add(1)-1]() })
	if r.Rank() != 0 {
		r.awaitOthersBut(0) // a rank that closed its windows now would be absent too
	}
}

func (r *rank) awaitOthersBut(absent int) {
	var requests []comm.Request
	for other := range ranks {
		if other != absent && other != r.Rank() {
			requests = append(requests, comm.Isend[byte](r.Comm, nil, other, 0), comm.Irecv[byte](r.Comm, nil, other, 0))
		}
	}
	must(comm.WaitAll(r.ctx, requests))
}

func TestAnUpdateLostWithItsTargetSparesLaterEpochs(t *testing.T) {
	t.Parallel()
	settings[1].run(t, func(r *rank) {
		w, done := open[int](r, 1)
		switch r.Rank() {
		case 0:
			must(w.Lock(r.ctx, rma.Shared, 1), w.Put(r.ctx, []int{1}, 1, 0))
			r.signal(1)
			blames(errorOf(comm.Recv[byte](r.ctx, r.Comm, nil, 1, 0)), 1)
			blames(w.Unlock(r.ctx, 1), 1)
			must(w.Lock(r.ctx, rma.Shared, 2), w.Put(r.ctx, []int{1}, 2, 0), w.FlushAll(r.ctx), w.Unlock(r.ctx, 2))
			must(w.Start(r.ctx, []int{2}), w.Complete(r.ctx))
		case 1:
			r.awaitSignal(0)
			panic(errDies)
		case 2:
			must(w.Post([]int{0}), w.Wait(r.ctx))
		}
		defer done()
		must(w.Free(r.ctx))
	})
}

func TestAWaitThatIsRepeatedStillTellsOfADeadOrigin(t *testing.T) {
	t.Parallel()
	settings[0].run(t, func(r *rank) {
		w, done := open[int](r, 1)
		switch r.Rank() {
		case 0:
			must(w.Post([]int{1, 2}))
			r.signal(1)
			blames(errorOf(comm.Recv[byte](r.ctx, r.Comm, nil, 1, 0)), 1)
			is(r.withShortTimeout(w.Wait), context.DeadlineExceeded)
			r.signal(2)
			blames(w.Wait(r.ctx), 1)
		case 1:
			r.awaitSignal(0)
			panic(errDies)
		case 2:
			r.awaitSignal(0)
			must(w.Start(r.ctx, []int{0}), w.Complete(r.ctx))
		}
		defer done()
		must(w.Free(r.ctx))
	})
}
