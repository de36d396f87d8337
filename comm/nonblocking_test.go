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

// sumOfPatterns is what the ranks' patterns add up to.
func sumOfPatterns(ranks, length int) []int64 {
	sum := make([]int64, length)
	for i := range sum {
		sum[i] = int64(ranks*(ranks+1)/2)<<32 + int64(ranks*i)
	}
	return sum
}

// onEachLink is conform with one budget for each kind of link, which is enough for the ways in which a collective ends.
func onEachLink(t *testing.T, ranks int, program func(*rank)) {
	t.Helper()
	t.Parallel()
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}, {"tcp", 0}, {"mixed", comm.DefaultRecvBudget}, {"shuffled", 0}}, ranks, program)
}

// untilTrue repeats a test. It sleeps now and then, since Go seldom polls the other ranks' sockets while a goroutine can run.
func (r *rank) untilTrue(test func() (bool, error)) {
	for tries := 1; ; tries++ {
		done, err := test()
		r.must(err)
		if done {
			return
		}
		r.must(r.ctx.Err())
		if tries%20 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
}

// waysToWait finish all of a list of requests. A wait whose context cannot end may run a collective itself.
var waysToWait = []func(*rank, []comm.Request){
	func(r *rank, reqs []comm.Request) { r.must(comm.WaitAll(r.ctx, reqs)) },
	func(r *rank, reqs []comm.Request) { r.must(comm.WaitAll(context.WithoutCancel(r.ctx), reqs)) },
	func(r *rank, reqs []comm.Request) { r.untilTrue(func() (bool, error) { return comm.TestAll(reqs) }) },
	func(r *rank, reqs []comm.Request) {
		for _, request := range slices.Backward(reqs) {
			r.got(r.outcome(request))
		}
	},
	func(r *rank, reqs []comm.Request) {
		r.untilTrue(func() (bool, error) {
			i, _, err := comm.WaitAny(r.ctx, reqs)
			return i < 0, err
		})
	},
	func(r *rank, reqs []comm.Request) {
		r.untilTrue(func() (bool, error) {
			finished, err := comm.WaitSome(r.ctx, reqs)
			return len(finished) == 0, err
		})
	},
}

func TestNonblockingCollectivesWorkBesideMessagesAndBlockingOnes(t *testing.T) {
	conform(t, 4, func(r *rank) {
		for round := range waysToWait {
			length, root := []int{short, 300, short, short, short, long}[round], round%r.Size()
			shared, sum, inPlace, received := pattern(r.Rank(), length), make([]int64, length), pattern(r.Rank(), short), make([]int64, short)
			reqs := []comm.Request{
				comm.Iallreduce(r.Comm, inPlace, inPlace, comm.Sum),
				comm.Irecv(r.Comm, received, r.previous(), 0),
				comm.Ibcast(r.Comm, shared, root),
			}
			if round%2 == 1 {
				r.must(r.made(r.Dup(r.ctx)).Close())
			}
			reqs = append(reqs, r.Ibarrier(), comm.Iallreduce(r.Comm, pattern(r.Rank(), length), sum, comm.Sum),
				comm.Isend(r.Comm, pattern(r.Rank(), short), r.next(), 0))
			waysToWait[(round+r.Rank())%len(waysToWait)](r, reqs)
			same(r, inPlace, sumOfPatterns(r.Size(), short), "in place")
			same(r, shared, pattern(root, length), "Ibcast")
			same(r, sum, sumOfPatterns(r.Size(), length), "Iallreduce")
			same(r, received, pattern(r.previous(), short), "the message")
		}
	})
}

// The ranks start one after another, in an order that changes, so that the collective is suspended at all of its waits.
func TestIallreduceGivesTheResultOfAllreduce(t *testing.T) {
	t.Parallel()
	ordered := comm.NewOp(func(a, b int64) int64 { return 31*a + b }) // shows any change in the order of combining
	runIn(t, settings(tinyBudget), 7, func(r *rank) {
		for round, length := range []int{7000, 32768, 0, 1, 40, 700, 4096} {
			if length == 0 { // the first two have 3 and 7 owners within a node
				r.SetSegmentSize(2048)
			}
			want, got := make([]int64, length), pattern(r.Rank(), length)
			r.must(comm.Allreduce(r.ctx, r.Comm, got, want, ordered))
			turn := (3*r.Rank() + round) % r.Size()
			if turn > 0 {
				r.await("started", round, turn-1)
			}
			request := comm.Iallreduce(r.Comm, got, got, ordered)
			r.post("started", round, turn)
			r.got(request.Wait(r.ctx))
			same(r, got, want, "round ", round)
		}
	})
}

func TestACollectiveAdvancesWhileItsRankIsElsewhere(t *testing.T) {
	conform(t, 3, func(r *rank) {
		for away := range r.Size() {
			sum := pattern(r.Rank(), []int{1, 100, 5000}[away])
			request := comm.Iallreduce(r.Comm, sum, sum, comm.Sum)
			if r.Rank() == away {
				r.await("finished", away, r.next())
				r.await("finished", away, r.previous())
			}
			r.got(request.Wait(r.ctx))
			r.post("finished", away, r.Rank())
			same(r, sum, sumOfPatterns(r.Size(), len(sum)))
		}
	})
}

func TestAnOpenBarrierOutlastsCancelAndTheContextOfAWait(t *testing.T) {
	onEachLink(t, 2, func(r *rank) {
		if r.Rank() == 1 {
			r.await("still open")
			r.got(r.Ibarrier().Wait(r.ctx))
			return
		}
		barrier := r.Ibarrier()
		r.check(!barrier.Cancel(), "a collective was cancelled")
		r.is(errorOf(barrier.Wait(r.soon(2*time.Millisecond))), context.Canceled)
		r.check(!isDone(barrier), "the barrier has finished without rank 1")
		r.post("still open")
		r.got(barrier.Wait(r.ctx))
	})
}

// sparseExchange is the NBX algorithm, by which ranks receive messages without knowing who sends to them.
func sparseExchange(r *rank) {
	for round := range 3 {
		sendsTo := func(from, to int) bool { return (from+2*to+round)%3 == 0 }
		var sends []comm.Request
		var got, want []int
		for rank := range r.Size() {
			if sendsTo(r.Rank(), rank) {
				sends = append(sends, comm.Issend(r.Comm, pattern(r.Rank(), short), rank, round))
			}
			if sendsTo(rank, r.Rank()) {
				want = append(want, rank)
			}
		}
		var barrier comm.Request
		r.untilTrue(func() (bool, error) {
			status, found, err := comm.Iprobe[int64](r.Comm, comm.AnySource, round)
			r.must(err)
			if found {
				r.expect(pattern(status.Source, short), status.Source, round)
				got = append(got, status.Source)
			}
			if barrier != (comm.Request{}) {
				_, done, err := barrier.Test()
				return done, err
			}
			sent, err := comm.TestAll(sends)
			if sent {
				barrier = r.Ibarrier()
			}
			return false, err
		})
		slices.Sort(got)
		same(r, got, want, "the senders")
	}
}

func TestSparseExchange(t *testing.T) {
	for _, s := range append(settings(comm.DefaultRecvBudget), setting{"shm", 0}) {
		s.run(t, 4, sparseExchange)
	}
}

func TestNonblockingCollectivesOnOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	setting{"mixed", 0}.run(t, 4, sparseExchange)
}

func TestThousandsOfOpenCollectivesLeaveNoGoroutine(t *testing.T) {
	setting{"shm", 0}.run(t, 2, func(r *rank) {
		sums, reqs := pattern(r.Rank(), 3000), make([]comm.Request, 3000)
		if r.Rank() == 1 {
			r.await("all open")
		}
		for i := range reqs {
			reqs[i] = comm.Iallreduce(r.Comm, sums[i:i+1], sums[i:i+1], comm.Sum)
			if i%1000 == 0 {
				reqs = append(reqs, comm.Ibcast(r.Comm, make([]int64, long), 0))
			}
		}
		if r.Rank() == 0 {
			r.until("no goroutine waits for a short collective", func() bool { return workers() == 0 })
			r.post("all open")
		}
		r.must(comm.WaitAll(r.ctx, reqs))
		same(r, sums, sumOfPatterns(2, len(sums)))
		r.until("the workers end", func() bool { return workers() == 0 })
	})
}

// workers counts the goroutines of the process that run nonblocking collectives.
func workers() int {
	stacks := make([]byte, 4<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "(*Queue).work(")
}

func TestANonblockingCollectiveReportsBadArguments(t *testing.T) {
	onEachLink(t, 3, func(r *rank) {
		data := make([]float64, 1+r.Rank()/2)
		for want, request := range map[string]comm.Request{
			"Ibcast: there is no rank 3": comm.Ibcast(r.Comm, data, 3),
			"Iallreduce: BitOr":          comm.Iallreduce(r.Comm, data, data, comm.BitOr),
			"string":                     comm.Ibcast(r.Comm, []string{""}, 0),
		} {
			_, err := request.Wait(r.ctx)
			r.check(err != nil && strings.Contains(err.Error(), want), "got %v; want %q", err, want)
		}
		mismatched, next := comm.Iallreduce(r.Comm, data, data, comm.Sum), r.Ibarrier()
		r.got(next.Wait(r.ctx))
		r.is(errorOf(mismatched.Wait(r.ctx)), comm.ErrMismatch)
		r.SetSegmentSize(16 << 10)
		data = make([]float64, short+long*(r.Rank()%2))
		r.is(errorOf(comm.Iallreduce(r.Comm, data, data, comm.Sum).Wait(r.ctx)), comm.ErrMismatch)
		r.works(r.Comm)
	})
}

func TestAPanicInAnOperatorIsTheRequestsError(t *testing.T) {
	setting{"shm", comm.DefaultRecvBudget}.run(t, 2, func(r *rank) {
		data := pattern(0, short)
		_, err := comm.Iallreduce(r.Comm, data, data, comm.NewOp(func(_, _ int64) int64 { panic("overflow") })).Wait(r.ctx)
		r.check(err != nil, "no error")
		// A rank whose peer has given up first never calls the operator.
		if strings.Contains(err.Error(), "Iallreduce: panic: overflow") {
			r.shared.Store("panicked", true)
		}
		r.meet("ended")
		_, panicked := r.shared.Load("panicked")
		r.check(panicked && r.Barrier(r.ctx) != nil, "got %v, and the communicator still works", err)
	})
}

func TestCloseEndsOpenCollectives(t *testing.T) {
	onEachLink(t, 2, func(r *rank) {
		c := r.made(r.Dup(r.ctx))
		if r.Rank() == 1 {
			r.await("closed")
			return
		}
		reqs := []comm.Request{comm.Ibcast(c, make([]int64, long), 1), c.Ibarrier(), comm.Ibcast(c, make([]int64, short), 1)}
		r.must(c.Close())
		for _, request := range append(reqs, c.Ibarrier()) {
			r.is(errorOf(request.Wait(r.soon(0))), comm.ErrClosed)
		}
		r.post("closed")
	})
}

func TestClosingTheWorldEndsTheCollectivesOfEveryCommunicator(t *testing.T) {
	setting{"tcp", comm.DefaultRecvBudget}.run(t, 2, func(r *rank) {
		c := r.made(r.Dup(r.ctx))
		r.meet("made")
		if r.Rank() == 1 {
			r.await("closed")
			return
		}
		barrier := c.Ibarrier()
		r.must(r.Close())
		r.is(errorOf(barrier.Wait(r.soon(0))), comm.ErrClosed)
		r.post("closed")
		r.die()
	})
}

func TestFinalizeFinishesOpenCollectives(t *testing.T) {
	onEachLink(t, 2, func(r *rank) {
		c, data := r.made(r.Dup(r.ctx)), pattern(r.Rank(), long)
		reqs := []comm.Request{comm.Ibcast(c, data, 0), c.Ibarrier()}
		r.must(c.Finalize(r.ctx))
		r.must(comm.WaitAll(r.soon(0), reqs))
		same(r, data, pattern(0, long))
	})
}

func TestACancelledBlockingCollectiveSparesTheOpenOnes(t *testing.T) {
	onEachLink(t, 2, func(r *rank) {
		sum := pattern(r.Rank(), short)
		if r.Rank() == 1 {
			r.await("cancelled")
		}
		request := comm.Iallreduce(r.Comm, sum, sum, comm.Sum)
		if r.Rank() == 0 {
			r.is(r.Barrier(r.soon(0)), context.Canceled)
			r.post("cancelled")
		}
		r.got(request.Wait(r.ctx))
		same(r, sum, sumOfPatterns(2, short))
		r.meet("summed")
		r.check(errorOf(r.Ibarrier().Wait(r.ctx)) != nil, "a barrier succeeded that one rank had given up")
	})
}

func TestADeathFailsOpenCollectives(t *testing.T) {
	onEachLink(t, 3, func(r *rank) {
		if r.Rank() == 2 {
			r.await("open", 0)
			r.await("open", 1)
			r.die()
		}
		data := pattern(0, short)
		reqs := []comm.Request{comm.Iallreduce(r.Comm, data, data, comm.Sum), r.Ibarrier()}
		r.post("open", r.Rank())
		r.awaitFailed(2)
		r.works(r.made(r.Shrink(r.ctx)))
		for _, request := range reqs {
			r.blames(errorOf(request.Wait(r.soon(0))), 2)
		}
	})
}

func TestIallreduceTakesComplexNumbers(t *testing.T) {
	setting{"shm", comm.DefaultRecvBudget}.run(t, 2, func(r *rank) {
		product := []complex128{1i}
		r.got(comm.Iallreduce(r.Comm, product, product, comm.Prod).Wait(r.ctx))
		same(r, product, []complex128{-1})
	})
}
