package rma_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

func (r *rank) withShortTimeout(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	defer cancel()
	return call(ctx)
}

func inGoroutines(n int, work func() error) {
	errs := make([]error, n)
	var goroutines sync.WaitGroup
	for i := range errs {
		goroutines.Go(func() { errs[i] = work() })
	}
	goroutines.Wait()
	must(errs...)
}

func TestExclusiveLockGuardsAgainstRanksAndGoroutines(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		const goroutines, rounds = 3, 30
		w, done := open[int](r, 1)
		defer done()
		inGoroutines(goroutines, func() (err error) {
			for round := 0; round < rounds && err == nil; round++ {
				value := []int{0}
				err = errors.Join(w.Lock(r.ctx, rma.Exclusive, 1), w.Get(r.ctx, value, 1, 0))
				value[0]++
				err = errors.Join(err, w.Put(r.ctx, value, 1, 0), w.Unlock(r.ctx, 1))
			}
			return err
		})
		r.barrier()
		if r.Rank() == 1 {
			same(w.Local()[0], ranks*goroutines*rounds)
		}
	})
}

func TestSharedLocksAreCountedAndACancelledLockLeavesNothing(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		exclusive := func(ctx context.Context) error { return w.Lock(ctx, rma.Exclusive, 0) }
		must(w.Lock(r.ctx, rma.Shared, 0), w.LockAll(r.ctx), w.Lock(r.ctx, rma.Shared, 0))
		r.barrier()
		must(w.UnlockAll(r.ctx), w.Unlock(r.cancelled(), 0))
		if r.Rank() != 3 {
			must(w.Unlock(r.cancelled(), 0))
		}
		r.barrier()
		is(r.withShortTimeout(exclusive), context.DeadlineExceeded)
		r.barrier()
		if r.Rank() == 3 {
			must(w.Unlock(r.ctx, 0))
		}
		must(exclusive(r.ctx), w.Unlock(r.ctx, 0), w.Free(r.ctx))
	})
}

func TestOverlappingReadersDoNotStarveAWriter(t *testing.T)  { testWriterAmongReaders(t, false) }
func TestOverlappingLockAllsDoNotStarveAWriter(t *testing.T) { testWriterAmongReaders(t, true) }

func testWriterAmongReaders(t *testing.T, all bool) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		lock := func(ctx context.Context) error { return w.Lock(ctx, rma.Shared, 0) }
		unlock := func(ctx context.Context) error { return w.Unlock(ctx, 0) }
		if all {
			lock, unlock = w.LockAll, w.UnlockAll
		}
		if r.Rank() == 2 {
			r.awaitSignal(0)
			r.awaitSignal(1)
			r.awaitSignal(3)
			must(w.Lock(r.ctx, rma.Exclusive, 0), w.Put(r.ctx, []int{1}, 0, 0), w.Unlock(r.ctx, 0))
		} else {
			var reading sync.Once
			inGoroutines(3, func() (err error) {
				for written := []int{0}; written[0] == 0 && err == nil; {
					err = errors.Join(lock(r.ctx), w.Get(r.ctx, written, 0, 0))
					reading.Do(func() { comm.Isend[byte](r.Comm, nil, 2, 0) })
					time.Sleep(time.Millisecond) // so that the goroutines' holds overlap
					err = errors.Join(err, unlock(r.ctx))
				}
				return err
			})
		}
		must(w.Free(r.ctx))
	})
}

func TestPostStartCompleteWait(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 2)
		defer done()
		peers := []int{r.next(1), r.next(3), r.Rank(), r.next(1)}
		is(r.withShortTimeout(func(ctx context.Context) error { return w.Start(ctx, peers) }), context.DeadlineExceeded)
		r.barrier()
		for round := range 20 {
			must(w.Post(peers))
			same(got(w.Test()), false) // this rank has yet to complete
			fails[*rma.EpochError](w.Post(peers))
			must(w.Start(r.ctx, peers))
			fails[*rma.EpochError](w.Put(r.ctx, []int{1}, r.next(2), 0))
			must(w.Put(r.ctx, []int{round}, r.next(1), 0), w.Put(r.ctx, []int{-round}, r.next(3), 1), w.Complete(r.ctx))
			if round%2 == 0 {
				must(w.Wait(r.ctx))
			}
			for round%2 == 1 && !got(w.Test()) {
			}
			same(w.Local(), []int{round, -round})
		}
		must(w.Free(r.ctx))
	})
}

func TestWaitersLearnOfAHoldersDeath(t *testing.T) {
	for name, closesFirst := range map[string]bool{"killed": false, "closes the window as it fails": true} {
		t.Run(name, func(t *testing.T) {
			inEverySetting(t, func(r *rank) {
				w, done := open[int](r, 1)
				if r.Rank() != 1 || closesFirst {
					defer done()
				}
				if r.Rank() == 1 {
					must(w.Lock(r.ctx, rma.Exclusive, 0), w.Lock(r.ctx, rma.Exclusive, 2))
					r.barrier()
					panic(errDies)
				}
				_ = r.Barrier(r.ctx) // rank 1 has entered it, even if it died before its last message left
				blames(w.Lock(r.ctx, rma.Shared, 0), 1)
				blames(w.Lock(r.ctx, rma.Exclusive, 2), 1)
				must(w.Lock(r.ctx, rma.Exclusive, 3), rma.Accumulate(r.ctx, w, []int{1}, 3, 0, comm.Sum), w.Unlock(r.ctx, 3))
				must(w.Free(r.ctx))
			})
		})
	}
}

func TestWaitersLearnOfATargetsDeath(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 1)
		switch r.Rank() {
		case 0:
			must(w.Lock(r.ctx, rma.Exclusive, 1))
			r.signal(2)
			r.signal(1)
			blames(errorOf(comm.Recv[byte](r.ctx, r.Comm, nil, 1, 0)), 1)
			blames(w.Get(r.ctx, []int{0}, 1, 0), 1)
			r.awaitSignal(2)
			_ = w.Unlock(r.ctx, 1) // it may tell of the death, and releases either way
		case 1:
			r.awaitSignal(0)
			panic(errDies)
		case 2:
			r.awaitSignal(0)
			blames(w.Lock(r.ctx, rma.Shared, 1), 1)
			r.signal(0)
		case 3:
			blames(w.Start(r.ctx, []int{1}), 1)
			must(w.Post([]int{1}))
			blames(w.Wait(r.ctx), 1)
		}
		defer done()
		blames(w.LockAll(r.ctx), 1)
		blames(w.Fence(r.ctx), 1)
		must(w.Free(r.ctx))
	})
}

func TestCloseEndsAWaitForALock(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		if r.Rank() == 0 {
			must(w.Lock(r.ctx, rma.Exclusive, 0))
		}
		r.barrier()
		if r.Rank() != 0 {
			defer time.AfterFunc(20*time.Millisecond, func() { _ = w.Close() }).Stop() // before or during the call
			is(w.Lock(r.ctx, rma.Exclusive, 0), rma.ErrClosed)
		}
		r.barrier()
		if r.Rank() == 0 {
			must(w.Unlock(r.ctx, 0), w.Lock(r.ctx, rma.Exclusive, 0), w.Unlock(r.ctx, 0))
		}
	})
}

func TestATargetThatClosesKeepsARemoteWritersLockFromItsLocalPeers(t *testing.T) {
	settings[2].run(t, func(r *rank) {
		const target, localPeer, writer = 0, 1, ranks - 1
		w, done := open[int](r, 1)
		defer done()
		if r.Rank() == writer {
			must(w.Lock(r.ctx, rma.Exclusive, target), w.Put(r.ctx, []int{1}, target, 0), w.Flush(r.ctx, target))
		}
		r.barrier()
		if r.Rank() == target {
			must(w.Close())
		}
		r.barrier()
		if r.Rank() == localPeer {
			fails[*comm.RankFailedError](w.Lock(r.ctx, rma.Shared, target))
		}
	})
}

func TestATargetThatHasClosedIsAnErrorAndNoHang(t *testing.T) {
	settings[1].run(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		must(w.Fence(r.ctx))
		if r.Rank() == 0 {
			must(w.Close())
		}
		r.barrier()
		if r.Rank() != 0 {
			fails[*comm.RankLeftError](w.Get(r.ctx, []int{0}, 0, 0))
		}
	})
}

func TestALockAllThatWaitsHoldsNoLaterLock(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 1)
		defer done()
		if r.Rank() == 1 {
			must(w.Lock(r.ctx, rma.Exclusive, 1))
		}
		r.barrier()
		if r.Rank() == 1 {
			for range 50 {
				must(w.Lock(r.ctx, rma.Exclusive, 2), w.Unlock(r.ctx, 2))
			}
			must(w.Put(r.ctx, []int{7}, 1, 0), w.Unlock(r.ctx, 1))
		} else {
			seen := []int{0}
			must(w.LockAll(r.ctx), w.Get(r.ctx, seen, 1, 0), w.UnlockAll(r.ctx))
			same(seen[0], 7)
		}
		must(w.Free(r.ctx))
	})
}
