package comm_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

func TestEveryKindOfSendCarriesEveryLength(t *testing.T) {
	conform(t, 3, func(r *rank) {
		sends := []func(data []int64, dst, tag int) error{
			func(data []int64, dst, tag int) error { return comm.Send(r.ctx, r.Comm, data, dst, tag) },
			func(data []int64, dst, tag int) error { return comm.Ssend(r.ctx, r.Comm, data, dst, tag) },
			func(data []int64, dst, tag int) error { return errorOf(comm.Isend(r.Comm, data, dst, tag).Wait(r.ctx)) },
			func(data []int64, dst, tag int) error {
				return errorOf(comm.Issend(r.Comm, data, dst, tag).Wait(r.ctx))
			},
		}
		for _, length := range []int{0, 1, 5, 127, 2048, long} {
			for kind, send := range sends {
				for _, route := range [][2]int{{r.previous(), r.next()}, {r.Rank(), r.Rank()}} {
					buf, data, tag := make([]int64, length+1), pattern(r.Rank(), length), comm.MaxTag-kind
					receiving := comm.Irecv(r.Comm, buf, route[0], tag)
					r.must(send(data, route[1], tag))
					clear(data)
					status := r.got(receiving.Wait(r.ctx))
					r.check(status == comm.Status{Source: route[0], Tag: tag, Count: length}, "status %+v for length %d", status, length)
					same(r, buf, append(pattern(route[0], length), 0), "send ", kind)
				}
			}
		}
	})
}

func TestSendrecvShiftsAlongARingAndOffItsEnds(t *testing.T) {
	conform(t, 4, func(r *rank) {
		for _, length := range []int{0, short, long} {
			buf := make([]int64, length)
			r.got(comm.Sendrecv(r.ctx, r.Comm, pattern(r.Rank(), length), r.next(), 1, buf, r.previous(), 1))
			same(r, buf, pattern(r.previous(), length))
			r.got(comm.Sendrecv(r.ctx, r.Comm, pattern(9, length), r.Rank(), 1, buf, r.Rank(), 1))
			status := r.got(comm.Sendrecv(r.ctx, r.Comm, pattern(1, length), comm.ProcNull, 1, buf, comm.ProcNull, 1))
			r.check(status == comm.Status{Source: comm.ProcNull, Tag: comm.AnyTag}, "status %+v from nobody", status)
			same(r, buf, pattern(9, length))
		}
	})
}

func TestSynchronousSendWaitsForItsReceive(t *testing.T) {
	conform(t, 2, func(r *rank) {
		if r.Rank() == 1 {
			r.got(comm.Probe[int64](r.ctx, r.Comm, 0, 0))
			r.send(nil, 0, 0)
			r.await("tested")
			r.expect(pattern(0, short), 0, 0)
			return
		}
		sending := comm.Issend(r.Comm, pattern(0, short), 1, 0)
		r.expect(nil, 1, 0)
		_, done, err := sending.Test()
		r.check(!done && err == nil, "a probe finished the send: %v", err)
		r.post("tested")
		r.got(sending.Wait(r.ctx))
	})
}

func TestWildcardsKeepEachSendersOrder(t *testing.T) {
	const messages = 60
	length := func(i int) int { return []int{1, 0, 300, 5000}[i%4] }
	conform(t, 4, func(r *rank) {
		if r.Rank() > 0 {
			var sends []comm.Request
			for i := range messages {
				sends = append(sends, comm.Isend(r.Comm, pattern(r.Rank(), length(i)), 0, i))
			}
			r.must(comm.WaitAll(r.ctx, sends))
			return
		}
		next := make([]int, r.Size())
		for range (r.Size() - 1) * messages {
			data, status, err := comm.RecvNew[int64](r.ctx, r.Comm, comm.AnySource, comm.AnyTag)
			r.check(err == nil && status.Tag == next[status.Source], "%+v, %v after %v", status, err, next)
			same(r, data, pattern(status.Source, length(status.Tag)))
			next[status.Source]++
		}
	})
}

func TestTheEarlierReceiveTakesTheEarlierMessage(t *testing.T) {
	conform(t, 2, func(r *rank) {
		got := make([]int64, 4)
		if r.Rank() == 1 {
			for i := range got {
				r.send([]int64{int64(i)}, 0, 7)
			}
			return
		}
		r.must(comm.WaitAll(r.ctx, []comm.Request{
			comm.Irecv(r.Comm, got[0:1], comm.AnySource, 7), comm.Irecv(r.Comm, got[1:2], 1, 7),
			comm.Irecv(r.Comm, got[2:3], comm.AnySource, comm.AnyTag), comm.Irecv(r.Comm, got[3:4], 1, comm.AnyTag),
		}))
		same(r, got, []int64{0, 1, 2, 3})
	})
}

func TestMessagesCanBeReceivedInAnyOrderWhateverTheBudget(t *testing.T) {
	const messages = 150
	conform(t, 3, func(r *rank) {
		var sends []comm.Request
		for i := range r.Size() * messages {
			sends = append(sends, comm.Isend(r.Comm, pattern(i/r.Size(), i/r.Size()), i%r.Size(), i/r.Size()))
		}
		for _, i := range rand.New(rand.NewPCG(1, uint64(r.Rank()))).Perm(r.Size() * messages) {
			tag := i / r.Size()
			if src := i % r.Size(); tag%2 == 0 {
				r.expect(pattern(tag, tag), src, tag)
			} else {
				r.expect(pattern(tag, tag), comm.AnySource, tag)
			}
		}
		r.must(comm.WaitAll(r.ctx, sends))
	})
}

func TestBudgetZeroShowsADependenceOnBuffering(t *testing.T) {
	t.Parallel()
	runIn(t, settings(comm.DefaultRecvBudget, 0), 2, func(r *rank) {
		if r.budget > 0 {
			r.send(pattern(0, 1), r.next(), 0)
			r.expect(pattern(0, 1), r.next(), 0)
			return
		}
		r.is(comm.Send(r.soon(20*time.Millisecond), r.Comm, pattern(0, 1), r.next(), 0), context.Canceled)
		r.meet("stuck")
	})
}

func TestProbesDescribeWithoutReceiving(t *testing.T) {
	conform(t, 3, func(r *rank) {
		_, found, err := comm.Iprobe[int64](r.Comm, comm.AnySource, comm.AnyTag)
		r.check(!found && err == nil, "found a message before any was sent: %v", err)
		r.meet("empty")
		lengths := []int{short, long, 0}
		var sends []comm.Request
		for tag, length := range lengths {
			sends = append(sends, comm.Isend(r.Comm, pattern(tag, length), r.next(), tag))
		}
		for tag, length := range slices.Backward(lengths) {
			want := comm.Status{Source: r.previous(), Tag: tag, Count: length}
			r.until("Iprobe finds the message", func() bool {
				status, found, err := comm.Iprobe[int64](r.Comm, comm.AnySource, tag)
				r.check(err == nil && (!found || status == want), "Iprobe gave %+v, %v; want %+v", status, err, want)
				return found
			})
			r.check(r.got(comm.Probe[int64](r.ctx, r.Comm, r.previous(), tag)) == want, "Probe differs from %+v", want)
			r.check(r.got(comm.Probe[int64](r.ctx, r.Comm, comm.AnySource, comm.AnyTag)).Tag == 0, "Probe skipped the first message")
			r.expect(pattern(tag, length), r.previous(), tag)
			_, found, err := comm.Iprobe[int64](r.Comm, comm.AnySource, tag)
			r.check(!found && err == nil, "found message %d after receiving it: %v", tag, err)
		}
		r.must(comm.WaitAll(r.ctx, sends))
	})
}

func TestWaitAndTestForAnyAndAll(t *testing.T) {
	conform(t, 2, func(r *rank) {
		if r.Rank() == 1 {
			r.await("tested")
			for _, tag := range []int{2, 0, 1, 9} {
				r.must(comm.Ssend(r.ctx, r.Comm, pattern(0, 0), 0, tag))
			}
			r.await("taken")
			r.send(pattern(0, 2), 0, 3)
			r.send(pattern(0, 1), 0, 4)
			return
		}
		reqs := make([]comm.Request, 6)
		for tag := range 5 {
			reqs[tag] = comm.Irecv(r.Comm, make([]int64, 1), 1, tag)
		}
		i, _, done, err := comm.TestAny(reqs)
		r.check(i == -1 && !done && err == nil, "TestAny gave %d, %t, %v", i, done, err)
		r.post("tested")
		r.expect(nil, 1, 9)
		done, err = comm.TestAll(reqs)
		r.check(!done && err == nil, "TestAll gave %t, %v", done, err)
		for _, want := range []int{2, 0, 1} {
			i, status, err := comm.WaitAny(r.ctx, reqs)
			r.check(i == want && status.Tag == want && err == nil && reqs[i] == comm.Request{}, "WaitAny gave %d, %v; want %d", i, err, want)
		}
		r.post("taken")
		_ = as[*comm.TruncatedError](r, comm.WaitAll(r.ctx, reqs))
		same(r, reqs, make([]comm.Request, 6), "the requests after one failed")
		i, _, err = comm.WaitAny(r.ctx, reqs)
		r.check(i == -1 && err == nil, "WaitAny on inactive requests gave %d, %v", i, err)

		reqs = []comm.Request{comm.Irecv(r.Comm, []int{0}, 0, 0), {}, comm.Issend(r.Comm, []int{1}, 0, 0)}
		r.until("TestAll succeeds", func() bool {
			done, err := comm.TestAll(reqs)
			r.must(err)
			return done
		})
		same(r, reqs, make([]comm.Request, 3), "the requests after TestAll")
	})
}

func TestGoroutinesEachGetWholeMessagesExactlyOnce(t *testing.T) {
	const goroutines, each = 6, 25
	conform(t, 3, func(r *rank) {
		seen := make([]atomic.Int32, goroutines*each)
		r.inGoroutines(2*goroutines, func(g int) {
			for i := range each {
				if id := g*each + i; g < goroutines {
					r.send(pattern(id, id*id%3000), (r.Rank()+id)%r.Size(), id)
					continue
				}
				data, status, err := comm.RecvNew[int64](r.ctx, r.Comm, comm.AnySource, comm.AnyTag)
				r.must(err)
				same(r, data, pattern(status.Tag, status.Tag*status.Tag%3000))
				r.check(seen[status.Tag].Add(1) == 1, "message %d came twice", status.Tag)
			}
		})
	})
}

func TestCommunicatorsWorkAtOnceAndApart(t *testing.T) {
	conform(t, 4, func(r *rank) {
		comms := []*comm.Comm{r.Comm}
		for range 4 {
			comms = append(comms, r.made(comms[len(comms)-1].Dup(r.ctx)))
		}
		r.inGoroutines(len(comms), func(g int) {
			for round := range 10 {
				sum, got := []int{g + round}, []int{0}
				receiving := comm.Irecv(comms[g], got, comm.AnySource, comm.AnyTag)
				r.must(comm.Allreduce(r.ctx, comms[g], sum, sum, comm.Sum))
				r.must(comm.Send(r.ctx, comms[g], sum, r.next(), 0))
				r.got(receiving.Wait(r.ctx))
				same(r, got, []int{r.Size() * (g + round)})
			}
		})
	})
}

// Under the race detector, this test also shows that the library reports the happens-before order to the detector.
func TestMessagesAndBarriersOrderEarlierStores(t *testing.T) {
	conform(t, 4, func(r *rank) {
		found, _ := r.shared.LoadOrStore("cells", new([4]int))
		cells := found.(*[4]int)
		for round := 1; round <= 10; round++ {
			cells[r.Rank()] = round
			r.got(comm.Sendrecv[byte](r.ctx, r.Comm, nil, r.next(), 0, nil, r.previous(), 0))
			r.check(cells[r.previous()] == round, "a store came after the message")
			r.must(r.Barrier(r.ctx))
			same(r, cells[:], []int{round, round, round, round})
			r.must(r.Barrier(r.ctx))
		}
	})
}

func TestSendrecvMayReplaceItsBuffer(t *testing.T) {
	conform(t, 3, func(r *rank) {
		for _, length := range []int{short, 20 * long} {
			buf := pattern(r.Rank(), length)
			r.got(comm.Sendrecv(r.ctx, r.Comm, buf, r.next(), 0, buf, r.previous(), 0))
			same(r, buf, pattern(r.previous(), length))
		}
	})
}
