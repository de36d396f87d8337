package comm_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

const moment = 5 * time.Millisecond

func TestEndingAWaitLeavesTheRequestRunning(t *testing.T) {
	conform(t, 2, func(r *rank) {
		buf := make([]int64, long)
		reqs := []comm.Request{comm.Irecv(r.Comm, buf, r.next(), r.Rank())}
		r.is(errorOf(reqs[0].Wait(r.soon(moment))), context.Canceled)
		r.is(comm.WaitAll(r.soon(moment), reqs), context.Canceled)
		i, _, err := comm.WaitAny(r.soon(0), reqs)
		r.check(i == -1 && errors.Is(err, context.Canceled), "WaitAny gave %d, %v", i, err)
		r.meet("waited")
		r.send(pattern(1, long), r.next(), r.next())
		r.must(comm.WaitAll(r.ctx, reqs))
		same(r, buf, pattern(1, long))
	})
}

func TestWhatIsCancelledBeforeItMatchesHasNoEffect(t *testing.T) {
	conform(t, 3, func(r *rank) {
		untouched := make([]int64, long)
		for _, src := range []int{r.previous(), comm.AnySource} {
			r.is(errorOf(comm.Recv(r.soon(moment), r.Comm, untouched, src, 0)), context.Canceled)
			r.is(errorOf(comm.Probe[int64](r.soon(moment), r.Comm, src, 0)), context.Canceled)
			receiving := comm.Irecv(r.Comm, untouched, src, comm.AnyTag)
			r.check(receiving.Cancel() && !receiving.Cancel(), "a receive is not cancelled exactly once")
			r.is(errorOf(receiving.Wait(r.ctx)), comm.ErrCancelled)
		}
		r.meet("receives")
		r.is(comm.Send(r.soon(0), r.Comm, pattern(0, short), r.next(), 0), context.Canceled)
		r.is(comm.Ssend(r.soon(moment), r.Comm, pattern(0, short), r.next(), 0), context.Canceled)
		r.is(comm.Ssend(r.soon(moment), r.Comm, pattern(0, long), r.next(), 0), context.Canceled)
		for _, dst := range []int{r.next(), r.Rank()} {
			sending := comm.Issend(r.Comm, pattern(0, long), dst, 0)
			r.check(sending.Cancel(), "a send to %d that nobody receives was not cancelled", dst)
			r.is(errorOf(sending.Wait(r.ctx)), comm.ErrCancelled)
		}
		// The message with tag 1 arrives after all the sends that its sender has cancelled.
		r.meet("sends")
		r.got(comm.Sendrecv[byte](r.ctx, r.Comm, nil, r.next(), 1, nil, r.previous(), 1))
		sending := comm.Isend(r.Comm, pattern(1, long), r.next(), 0)
		r.expect(pattern(1, long), comm.AnySource, 0)
		r.got(sending.Wait(r.ctx))
		same(r, untouched, make([]int64, long))
	})
}

func TestAStaleRequestNeverGivesAnothersResult(t *testing.T) {
	conform(t, 2, func(r *rank) {
		first := comm.Irecv(r.Comm, []int64{0}, r.next(), 0)
		r.send(nil, r.next(), 0)
		r.got(first.Wait(r.ctx))
		second := comm.Irecv(r.Comm, []int64{0}, r.next(), 1)
		r.check(!first.Cancel(), "a stale request was cancelled")
		r.send(nil, r.next(), 1)
		r.is(errorOf(first.Wait(r.ctx)), comm.ErrStaleRequest)
		_, _, err := first.Test()
		r.is(err, comm.ErrStaleRequest)
		r.is(comm.WaitAll(r.ctx, []comm.Request{first}), comm.ErrStaleRequest)
		r.check(r.got(second.Wait(r.ctx)).Tag == 1, "the live request lost its result")
		r.got(comm.Request{}.Wait(r.ctx))

		// If several goroutines wait for copies of one request, exactly one of them gets the outcome.
		shared, outcomes := comm.Irecv(r.Comm, []int64{0}, r.Rank(), 2), make([]error, 3)
		r.inGoroutines(len(outcomes), func(i int) {
			if i == 0 {
				r.send(nil, r.Rank(), 2)
			}
			outcomes[i] = errorOf(shared.Wait(r.ctx))
		})
		stale := 0
		for _, err := range outcomes {
			if err != nil {
				r.is(err, comm.ErrStaleRequest)
				stale++
			}
		}
		r.check(stale == len(outcomes)-1, "the outcomes are %v", outcomes)
	})
}

// Sender and receiver cancel at every stage of a transfer, and try again. Each overwrites its buffer right after a call, so
// the race detector or the data would show it if the library still used the buffer.
func TestCancellingAtAnyMomentLosesAndRepeatsNothing(t *testing.T) {
	const messages, end = 40, 1000
	length := func(i int) int { return []int{short, 2000, long}[i%3] }
	timeout := func(attempt int) time.Duration { return time.Duration(1+attempt*attempt%97) * 7 * time.Microsecond }
	conform(t, 2, func(r *rank) {
		if r.Rank() == 0 {
			var delivered []int64
			for i, attempt := 0, 0; i < messages; attempt++ {
				data := pattern(i, length(i))
				err := comm.Send(r.soon(timeout(attempt)), r.Comm, data, 1, i)
				clear(data)
				r.check(r.ctx.Err() == nil && (err == nil || errors.Is(err, context.Canceled) || errors.Is(err, comm.ErrCut)), "Send gave %v", err)
				if err == nil {
					delivered = append(delivered, int64(i))
					i++
				}
			}
			err := comm.ErrCut
			for errors.Is(err, comm.ErrCut) { // the receiver still cancels its calls
				err = comm.Send(r.ctx, r.Comm, delivered, 1, end)
			}
			r.must(err)
			return
		}
		var received []int64
		buf := make([]int64, long)
		for attempt := 0; ; attempt++ {
			status, err := comm.Recv(r.soon(timeout(attempt+5)), r.Comm, buf, 0, comm.AnyTag)
			switch {
			case err != nil:
				r.check(r.ctx.Err() == nil && (errors.Is(err, context.Canceled) || errors.Is(err, comm.ErrCut)), "Recv gave %v", err)
				buf[0], buf[long-1] = 0, 0
			case status.Tag == end:
				same(r, received, buf[:status.Count], "the messages received, against those whose Send succeeded")
				return
			default:
				same(r, buf[:status.Count], pattern(status.Tag, length(status.Tag)))
				received = append(received, int64(status.Tag))
			}
		}
	})
}

func TestASendrecvThatHasTakenAMessageIsNoTimeout(t *testing.T) {
	conform(t, 2, func(r *rank) {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		if r.Rank() == 1 {
			r.must(comm.Ssend(r.ctx, r.Comm, pattern(1, short), 0, 0))
			r.post("received")
			r.await("returned")
			return
		}
		go func() {
			<-r.event("received")
			cancel()
		}()
		buf := make([]int64, short)
		status, err := comm.Sendrecv(ctx, r.Comm, pattern(0, long), 1, 0, buf, 1, 0)
		r.post("returned")
		r.check(errors.Is(err, comm.ErrCut) && !errors.Is(err, context.Canceled), "got %v", err)
		same(r, buf[:status.Count], pattern(1, short))
	})
}

func TestAfterACancelledCollectiveLaterOnesFail(t *testing.T) {
	conform(t, 4, func(r *rank) {
		r.inEachCollective(func(c *comm.Comm, call collective) {
			quitter, late := 1, 0
			if call.flow == toRoot {
				quitter, late = 0, 1
			}
			send, recv := make([]int64, 600*c.Size()), make([]int64, 600*c.Size())
			switch r.Rank() {
			case quitter:
				r.is(call.run(r.soon(moment), c, send, recv), context.Canceled)
				clear(send)
				clear(recv)
				r.post(call.name)
			case late:
				r.await(call.name) // so the quitter cannot finish
				fallthrough
			default:
				_ = call.run(r.ctx, c, send, recv)
			}
			err := c.Barrier(r.ctx)
			r.check(err != nil && !errors.Is(err, context.Canceled) && r.ctx.Err() == nil, "a barrier after a cancelled %s gave %v", call.name, err)
			r.got(comm.Sendrecv[byte](r.ctx, c, nil, r.next(), 0, nil, r.previous(), 0))
			r.works(r.made(c.Shrink(r.ctx)))
		})
	})
}

func TestOverlappingCollectivesAreAnError(t *testing.T) {
	conform(t, 2, func(r *rank) {
		if r.Rank() == 1 {
			r.await("refused")
			r.must(r.Barrier(r.ctx))
		} else {
			r.inGoroutines(2, func(int) {
				if err := r.Barrier(r.ctx); err != nil {
					r.is(err, comm.ErrOverlap)
					r.is(errorOf(r.Shrink(r.ctx)), comm.ErrOverlap)
					r.post("refused")
				}
			})
		}
		r.works(r.Comm)
	})
}
