package comm_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
)

func TestCloseIsLocalIdempotentAndEndsOperations(t *testing.T) {
	conform(t, 3, func(r *rank) {
		c := r.made(r.Dup(r.ctx))
		if r.Rank() == 0 {
			reqs := []comm.Request{comm.Irecv(c, []int{0}, 1, 0), comm.Issend(c, pattern(0, long), 2, 0)}
			r.inGoroutines(4, func(i int) {
				switch i {
				case 0:
					r.is(errorOf(comm.Recv(r.ctx, c, []int{0}, comm.AnySource, 0)), comm.ErrClosed)
				case 1:
					r.is(c.Barrier(r.ctx), comm.ErrClosed)
				default:
					<-r.soon(moment).Done()
					r.must(c.Close())
				}
			})
			for _, err := range []error{
				errorOf(reqs[0].Wait(r.ctx)), errorOf(reqs[1].Wait(r.ctx)), comm.Send(r.ctx, c, []int{0}, 1, 0),
				errorOf(c.Dup(r.ctx)), errorOf(c.Shrink(r.ctx)), c.Finalize(r.ctx),
			} {
				r.is(err, comm.ErrClosed)
			}
		}
		r.meet("closed")
		r.works(r.Comm)
		same(r, r.Failed(), nil)
	})
}

func TestClosingTheWorldFailsTheRankAndAllItsCommunicators(t *testing.T) {
	conform(t, 3, func(r *rank) {
		c := r.made(r.Dup(r.ctx))
		r.meet("made")
		if r.Rank() != 1 {
			r.awaitFailed(1)
			return
		}
		receiving := comm.Irecv(c, []int{0}, 0, 0)
		r.must(errors.Join(r.world.Close(), r.world.Close()))
		_, _, probeErr := comm.Iprobe[int](c, 0, 0)
		for _, err := range []error{
			errorOf(receiving.Wait(r.ctx)), comm.Send(r.ctx, c, []int{0}, 0, 0), probeErr, c.Barrier(r.ctx),
			errorOf(c.Dup(r.ctx)), errorOf(c.Shrink(r.ctx)), c.Finalize(r.ctx), r.world.Finalize(r.ctx),
		} {
			r.is(err, comm.ErrClosed)
		}
		c.Failed()
		r.must(c.Close())
		r.die()
	})
}

func TestFinalizeWaitsForTheLiveRanksOnly(t *testing.T) {
	for _, dead := range []int{comm.Undefined, 0, 3} {
		t.Run(fmt.Sprint("dead=", dead), func(t *testing.T) {
			conform(t, 5, func(r *rank) {
				part := r.made(r.Dup(r.ctx))
				r.meet("made")
				if r.Rank() == dead {
					r.die()
				}
				for i, c := range []*comm.Comm{part, r.world} {
					found, _ := r.shared.LoadOrStore(i, new(atomic.Bool))
					lastCame := found.(*atomic.Bool)
					if r.Rank() == 2 {
						<-r.soon(4 * moment).Done()
						lastCame.Store(true)
					}
					r.must(c.Finalize(r.ctx))
					r.check(lastCame.Load(), "Finalize did not wait")
					r.must(errors.Join(c.Finalize(r.ctx), c.Close()))
					r.is(c.Barrier(r.ctx), comm.ErrClosed)
				}
			})
		})
	}
}

func TestFinalizeDeliversSendsAndIsNoFailure(t *testing.T) {
	const messages = 200
	conform(t, 3, func(r *rank) {
		if r.Rank() > 0 {
			for i := range messages {
				r.send(pattern(i, i), 0, 0)
			}
			return
		}
		for i := range 2 * messages {
			r.expect(pattern(i%messages, i%messages), 1+i/messages, 0)
		}
		_ = as[*comm.RankLeftError](r, r.Barrier(r.ctx))
		same(r, r.Failed(), nil)
	})
}

func TestFinalizeIgnoresMessagesThatNobodyReceives(t *testing.T) {
	conform(t, 3, func(r *rank) {
		reqs := []comm.Request{comm.Issend(r.Comm, pattern(0, long), r.next(), 0), comm.Irecv(r.Comm, []int{0}, comm.AnySource, 1)}
		r.must(r.world.Finalize(r.ctx))
		for _, req := range reqs {
			_, err := req.Wait(r.ctx)
			_, left := errors.AsType[*comm.RankLeftError](err)
			r.check(left || errors.Is(err, comm.ErrClosed), "after Finalize a request gave %v", err)
		}
	})
}

func TestAFinalizeThatCannotWaitFailsTheRank(t *testing.T) {
	conform(t, 4, func(r *rank) {
		switch r.Rank() {
		case 1:
			defer r.world.Finalize(r.ctx) //nolint:errcheck // only a call that is itself deferred sees the panic
			r.die()
		case 2:
			r.is(r.world.Finalize(r.soon(moment)), context.Canceled)
			r.die()
		}
		r.awaitFailed(1, 2)
	})
}

// waitsFor returns every kind of call that blocks until rank 1 takes part.
func waitsFor(ctx context.Context, c *comm.Comm) []func() error {
	return []func() error{
		func() error { return errorOf(comm.Recv(ctx, c, []int{0}, 1, 0)) },
		func() error { return errorOf(comm.Probe[int](ctx, c, 1, 0)) },
		func() error { return comm.Ssend(ctx, c, []int{0}, 1, 0) },
		func() error { return comm.Send(ctx, c, pattern(0, long), 1, 0) },
		func() error { return errorOf(comm.Sendrecv(ctx, c, []int{0}, 1, 0, []int{0}, 1, 0)) },
		func() error { return comm.WaitAll(ctx, []comm.Request{comm.Irecv(c, []int{0}, 1, 0)}) },
		func() error {
			_, _, err := comm.WaitAny(ctx, []comm.Request{{}, comm.Irecv(c, []int{0}, 1, 0)})
			return err
		},
		func() error {
			_, _, err := comm.WaitAny(ctx, []comm.Request{comm.Irecv(c, []int{0}, 1, 0), comm.Irecv(c, []int{0}, 1, 1)})
			return err
		},
	}
}

func TestWaitsForARankThatHasLeftFail(t *testing.T) {
	leaves := map[string]func(r *rank, c *comm.Comm){
		"finalizes the world":        func(r *rank, _ *comm.Comm) { r.must(r.world.Finalize(r.ctx)) },
		"finalizes the communicator": func(r *rank, c *comm.Comm) { r.must(c.Finalize(r.ctx)) },
		"closes the communicator": func(r *rank, c *comm.Comm) {
			r.must(c.Close())
			r.await("done")
		},
		"finalizes with a send that nobody receives": func(r *rank, c *comm.Comm) {
			comm.Isend(c, pattern(0, long), 0, 9)
			r.must(r.world.Finalize(r.ctx))
		},
	}
	for name, leave := range leaves {
		t.Run(name, func(t *testing.T) {
			conform(t, 2, func(r *rank) {
				c := r.made(r.Dup(r.ctx))
				if r.Rank() == 1 {
					leave(r, c)
					return
				}
				defer context.AfterFunc(r.ctx, func() { _ = c.Close() })()
				waits := append(waitsFor(context.Background(), c), waitsFor(r.ctx, c)...)
				waits = append(waits, func() error { return c.Barrier(r.ctx) })
				r.inGoroutines(len(waits), func(i int) {
					r.check(as[*comm.RankLeftError](r, waits[i]()).Rank == 1, "another rank is named")
				})
				same(r, c.Failed(), nil)
				r.post("done")
				r.must(c.Finalize(r.ctx))
			})
		})
	}
}

func TestTheSendsOfAFinalizingRankCanStillBeReceived(t *testing.T) {
	const messages = 12
	length := func(tag int) int { return []int{short, long}[tag%2] }
	conform(t, 2, func(r *rank) {
		if r.Rank() == 1 {
			for tag := range messages {
				comm.Isend(r.Comm, pattern(tag, length(tag)), 0, tag)
			}
			return
		}
		open := comm.Irecv(r.Comm, []int64{0}, 1, messages)
		r.is(errorOf(open.Wait(r.soon(0))), context.Canceled)
		_ = as[*comm.RankLeftError](r, errorOf(comm.Recv(r.ctx, r.Comm, []int64{0}, 1, messages)))
		for tag := messages - 1; tag >= 0; tag-- {
			r.expect(pattern(tag, length(tag)), 1, tag)
		}
		r.check(open.Cancel(), "a receive for which nobody waited has failed")
	})
}
