package comm_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

func isDone(request comm.Request) bool {
	select {
	case <-request.Done():
		return true
	default:
		return false
	}
}

// outcome waits for a request by Done, outside the library. It then takes the outcome with a context that has ended.
func (r *rank) outcome(request comm.Request) (comm.Status, error) {
	select {
	case <-request.Done():
	case <-r.ctx.Done():
		r.check(false, "the channel from Done was never closed")
	}
	return request.Wait(r.soon(0))
}

func TestDoneFollowsMessages(t *testing.T) {
	conform(t, 2, func(r *rank) {
		for _, length := range []int{short, long} {
			buf := make([]int64, length)
			receiving := comm.Irecv(r.Comm, buf, comm.AnySource, 1)
			r.check(!isDone(receiving), "a receive is done before its send")
			first := receiving.Done()
			r.check(receiving.Done() == first, "a request has two channels")
			r.must(r.Barrier(r.ctx))
			r.got(r.outcome(comm.Issend(r.Comm, pattern(r.Rank(), length), r.next(), 1)))
			r.check(r.got(r.outcome(receiving)).Count == length, "wrong count")
			same(r, buf, pattern(r.next(), length))
		}
	})
}

func TestDoneFollowsEveryEnd(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{"shm", 0}, {"tcp", comm.DefaultRecvBudget}}, 3, func(r *rank) {
		closing, leaving := r.made(r.Dup(r.ctx)), r.made(r.Dup(r.ctx))
		switch r.Rank() {
		case 1:
			r.await("posted")
			r.must(leaving.Close())
			return
		case 2:
			r.await("posted")
			r.die()
		}
		open := func(c *comm.Comm, src int) comm.Request {
			request := comm.Irecv[int64](c, nil, src, 0)
			r.check(!isDone(request), "a receive is done before its send")
			return request
		}
		cancelled, closed, left, failed := open(r.Comm, 1), open(closing, 1), open(leaving, 1), open(r.Comm, 2)
		r.check(cancelled.Cancel(), "Cancel came too late")
		r.is(errorOf(r.outcome(cancelled)), comm.ErrCancelled)
		r.must(closing.Close())
		r.is(errorOf(r.outcome(closed)), comm.ErrClosed)
		r.is(errorOf(left.Wait(r.soon(20*time.Millisecond))), context.Canceled)
		r.post("posted")
		r.check(as[*comm.RankLeftError](r, errorOf(r.outcome(left))).Rank == 1, "another rank has left")
		r.blames(errorOf(r.outcome(failed)), 2)
	})
}

func TestDoneOfInactiveAndStaleRequests(t *testing.T) {
	setting{"shm", comm.DefaultRecvBudget}.run(t, 1, func(r *rank) {
		r.check(isDone(comm.Request{}), "an inactive request is not done")
		stale := comm.Irecv[int64](r.Comm, nil, 0, 0)
		r.send(nil, 0, 0)
		r.got(stale.Wait(r.ctx))
		reusing := comm.Irecv[int64](r.Comm, nil, 0, 0)
		r.is(errorOf(r.outcome(stale)), comm.ErrStaleRequest)
		r.check(!isDone(reusing), "a request is done with the one whose operation it reuses")
		r.send(nil, 0, 0)
		r.got(r.outcome(reusing))
		r.check(!isDone(comm.Irecv[int64](r.Comm, nil, 0, 0)), "a request has the channel of an earlier one")
	})
}

func TestDoneTakesNoGoroutine(t *testing.T) {
	setting{"shm", comm.DefaultRecvBudget}.run(t, 1, func(r *rank) {
		l := newOpenList(r)
		before := runtime.NumGoroutine()
		for _, request := range l.reqs {
			request.Done()
		}
		r.check(runtime.NumGoroutine() < before+len(l.reqs)/2, "%d goroutines became %d", before, runtime.NumGoroutine())
	})
}

func TestWaitSomeTakesAllThatHaveFinished(t *testing.T) {
	for _, length := range []int{40, 2000} {
		setting{"shm", comm.DefaultRecvBudget}.run(t, 1, func(r *rank) {
			l := &openList{rank: r}
			tags := make([]int, length)
			refill := func(i int) {
				tags[i] = l.nextTag
				l.reqs[i] = l.irecv()
			}
			l.reqs = make([]comm.Request, length)
			for i := range length {
				refill(i)
			}
			for round := range 100 {
				want := []int{length - 1}
				for k := range round % 9 {
					want = append(want, (round+7*k)%(length-1))
				}
				for _, i := range want {
					l.finish(tags[i])
				}
				slices.Sort(want)
				got, err := comm.WaitSome(r.ctx, l.reqs)
				r.must(err)
				same(r, got, want, "round ", round)
				for _, i := range got {
					r.check(l.reqs[i] == comm.Request{}, "entry %d is still active", i)
					refill(i)
				}
			}
			got, err := comm.WaitSome(r.soon(0), l.reqs)
			r.is(err, context.Canceled)
			r.check(got == nil, "got %v with the context's error", got)

			l.reqs[3].Cancel()
			l.finish(tags[5])
			got, err = comm.WaitSome(r.ctx, l.reqs)
			same(r, got, []int{3, 5})
			r.is(err, comm.ErrCancelled)
			r.check(strings.HasPrefix(err.Error(), "request 3: "), "got %v", err)

			got, err = comm.WaitSome(r.ctx, make([]comm.Request, length))
			r.check(got == nil && err == nil, "inactive requests gave %v, %v", got, err)
		})
	}
}
