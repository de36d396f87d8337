package comm_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
)

// collective describes one collective for the table tests. Its run uses rank 0 as the root, and takes two buffers that
// have an equal part for each rank.
type collective struct {
	name string
	flow flow
	run  func(ctx context.Context, c *comm.Comm, send, recv []int64) error
}

// flow says which ranks' results depend on which other ranks.
type flow int

const (
	allToAll flow = iota
	toRoot
	fromRoot
	upwards
)

func (f flow) needs(rank, other int) bool {
	return f == allToAll || f == toRoot && rank == 0 || f == fromRoot && other == 0 || f == upwards && other < rank
}

func onePart(c *comm.Comm, buf []int64) []int64 { return buf[:len(buf)/c.Size()] }

func evenCounts(c *comm.Comm, buf []int64) []int {
	return slices.Repeat([]int{len(buf) / c.Size()}, c.Size())
}

var collectives = []collective{
	{"Bcast", fromRoot, func(ctx context.Context, c *comm.Comm, _, recv []int64) error {
		return comm.Bcast(ctx, c, onePart(c, recv), 0)
	}},
	{"Reduce", toRoot, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Reduce(ctx, c, onePart(c, send), onePart(c, recv), comm.Sum, 0)
	}},
	{"Allreduce", allToAll, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Allreduce(ctx, c, onePart(c, send), onePart(c, recv), comm.Sum)
	}},
	{"Gather", toRoot, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Gather(ctx, c, onePart(c, send), recv, 0)
	}},
	{"Gatherv", toRoot, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Gatherv(ctx, c, onePart(c, send), recv, evenCounts(c, recv), 0)
	}},
	{"Scatter", fromRoot, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Scatter(ctx, c, send, onePart(c, recv), 0)
	}},
	{"Scatterv", fromRoot, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Scatterv(ctx, c, send, onePart(c, recv), evenCounts(c, send), 0)
	}},
	{"Allgather", allToAll, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Allgather(ctx, c, onePart(c, send), recv)
	}},
	{"Allgatherv", allToAll, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Allgatherv(ctx, c, onePart(c, send), recv, evenCounts(c, recv))
	}},
	{"Alltoall", allToAll, comm.Alltoall[int64]},
	{"Alltoall in place", allToAll, func(ctx context.Context, c *comm.Comm, _, recv []int64) error {
		return comm.Alltoall(ctx, c, recv, recv)
	}},
	{"Alltoallv", allToAll, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Alltoallv(ctx, c, send, recv, evenCounts(c, send), evenCounts(c, recv))
	}},
	{"Scan", upwards, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Scan(ctx, c, onePart(c, send), onePart(c, recv), comm.Sum)
	}},
	{"Exscan", upwards, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.Exscan(ctx, c, onePart(c, send), onePart(c, recv), comm.Sum)
	}},
	{"ReduceScatter", allToAll, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.ReduceScatter(ctx, c, send, onePart(c, recv), comm.Sum)
	}},
	{"ReduceScatterv", allToAll, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.ReduceScatterv(ctx, c, send, onePart(c, recv), evenCounts(c, send), comm.Sum)
	}},
}

func collectiveNamed(name string) collective {
	return collectives[slices.IndexFunc(collectives, func(c collective) bool { return c.name == name })]
}

// inEachCollective runs a check for all collectives concurrently, each on its own communicator.
func (r *rank) inEachCollective(check func(*comm.Comm, collective)) {
	comms := make([]*comm.Comm, len(collectives))
	for i := range comms {
		comms[i] = r.made(r.Dup(r.ctx))
	}
	r.meet("duplicated")
	r.inGoroutines(len(comms), func(i int) { check(comms[i], collectives[i]) })
}

// checkMismatch checks the outcome of a collective in which one rank gave different arguments from the rest.
func (r *rank) checkMismatch(err error, call collective, badRank int) {
	mustFail := r.Rank() != badRank && call.flow.needs(r.Rank(), badRank) || r.Rank() == badRank && badRank != 0 && call.flow.needs(badRank, 0)
	r.check(errors.Is(err, comm.ErrMismatch) || err == nil && !mustFail, "%s with a mismatch on rank %d gave %v", call.name, badRank, err)
}

func TestMismatchedLengthsFailAndLeaveTheCommunicatorUsable(t *testing.T) {
	const large = 8200 // long enough for Rabenseifner's algorithm
	conform(t, 5, func(r *rank) {
		send, recv := make([]int64, (large+1)*r.Size()), make([]int64, (large+1)*r.Size())
		for _, call := range collectives {
			for i, lengths := range [][2]int{{short, short + 1}, {short, 0}, {0, short}, {short, large}, {large, short}, {large, large + 1}} {
				badRank, length := i%r.Size(), lengths[0]*r.Size()
				if r.Rank() == badRank {
					length = lengths[1] * r.Size()
				}
				r.checkMismatch(call.run(r.ctx, r.Comm, send[:length], recv[:length]), call, badRank)
			}
			r.must(call.run(r.ctx, r.Comm, send[:r.Size()], recv[:r.Size()]))
		}
		r.works(r.Comm)
	})
}

// Each rank draws its own length, so that every algorithm that a length selects meets every other in one call.
func TestRanksThatChooseDifferentAlgorithmsFindTheMismatch(t *testing.T) {
	t.Parallel()
	run := func(calls []collective, all []setting, ranks, rounds int, lengths ...int) {
		runIn(t, all, ranks, func(r *rank) {
			send, recv := make([]int64, slices.Max(lengths)*ranks), make([]int64, slices.Max(lengths)*ranks)
			random := rand.New(rand.NewPCG(3, uint64(ranks)))
			for _, call := range calls {
				for round := range rounds {
					r.sendPolicy.IsOversubscribed = round < rounds/2
					drawn := slices.Repeat([]int{lengths[round%len(lengths)]}, ranks)
					for range 1 + random.IntN(ranks) {
						drawn[random.IntN(ranks)] = lengths[random.IntN(len(lengths))]
					}
					own, mustFail := drawn[r.Rank()], false
					for other, length := range drawn {
						mustFail = mustFail || length != own && call.flow.needs(r.Rank(), other)
					}
					err := call.run(r.ctx, r.Comm, send[:own*ranks], recv[:own*ranks])
					r.check(errors.Is(err, comm.ErrMismatch) || err == nil && !mustFail, "%s of %v gave %v", call.name, drawn, err)
				}
				r.must(call.run(r.ctx, r.Comm, send[:ranks], recv[:ranks]))
			}
			if r.links == "shm" && ranks <= lane.MaxSlotMembers {
				r.usesSlots(r.Comm, r.CountSlots())
			}
		})
	}
	// An Allreduce of these lengths uses the slots, one step or one owner, and 1, 2, 3 and 5 owners.
	run(collectives, []setting{{"shm", 0}, {"shm", comm.DefaultRecvBudget}}, 5, 12, 1, 40, 300, 4100, 6200, 10300)
	run(collectives, []setting{{"shuffled", 0}}, severalRanks, 2, 1, unforwarded)
	// An Alltoall of these lengths is forwarded, goes directly at once, and goes directly after rounds without data.
	alltoalls := []collective{collectiveNamed("Alltoall"), collectiveNamed("Alltoall in place")}
	run(alltoalls, []setting{{"shuffled", 0}, {"mixed", comm.DefaultRecvBudget}}, severalRanks, 12, 0, 250, unforwarded, 53_000)
	// Across nodes, a short ReduceScatter is an Allreduce, and a long one is not.
	run([]collective{collectiveNamed("ReduceScatter")}, []setting{{"mixed", 0}}, 6, 8, 1, 2, 1400)
	run([]collective{collectiveNamed("Gather"), collectiveNamed("Scatter")}, []setting{{"shm", 0}}, manyRanks, 6, 1, unforwarded)
}

func TestSendAndRecvOfOneRankMustAgreeInLength(t *testing.T) {
	conform(t, 4, func(r *rank) {
		for _, call := range collectives {
			if call.name == "Bcast" || call.name == "Alltoall in place" {
				continue // they take one slice
			}
			badRank := 2
			if call.flow == toRoot || call.flow == fromRoot {
				badRank = 0
			}
			for _, length := range []int{0, 3 * r.Size()} {
				send, recv := make([]int64, 2*r.Size()), make([]int64, 2*r.Size())
				if r.Rank() == badRank {
					recv = make([]int64, length)
				}
				err := call.run(r.ctx, r.Comm, send, recv)
				if call.name != "Alltoallv" {
					r.checkMismatch(err, call, badRank)
				}
				r.check(r.Rank() != badRank || errors.Is(err, comm.ErrMismatch), "%s into %d elements gave %v", call.name, length, err)
			}
		}
		buf := make([]int64, 5)
		r.is(comm.Alltoall(r.ctx, r.Comm, buf, buf), comm.ErrMismatch)
		r.is(comm.Allreduce(r.ctx, r.Comm, buf[1:], buf[:4], comm.Sum), comm.ErrMismatch)
		r.works(r.Comm)
	})
}

func TestAnAlltoallOfLongPartsFailsEverywhereIfOneRecvIsTooShort(t *testing.T) {
	t.Parallel()
	setting{"shuffled", 0}.run(t, severalRanks, func(r *rank) {
		buf := make([]int64, unforwarded*r.Size())
		for _, isForwarded := range []bool{false, r.Rank()%3 != 2} {
			send := buf
			if isForwarded {
				send = buf[:250*r.Size()]
			}
			recv := make([]int64, len(send))
			if r.Rank()%3 == 2 {
				recv = recv[1:]
			}
			r.is(comm.Alltoall(r.ctx, r.Comm, send, recv), comm.ErrMismatch)
		}
		r.must(comm.Alltoall(r.ctx, r.Comm, buf, buf))
	})
}

func TestACollectiveReadsFromATableButWritesToNone(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}, {"shuffled", 0}}, 4, func(r *rank) {
		table := r.loadTable(short * r.Size())
		defer table.Close()
		for _, call := range collectives {
			for _, badRank := range []int{0, 2} {
				recv := make([]int64, short*r.Size())
				if r.Rank() == badRank {
					recv = table.Data()
				}
				err := call.run(r.ctx, r.Comm, pattern(0, len(recv)), recv)
				switch ignored := call.flow == toRoot && badRank != 0 || badRank == 0 && (call.name == "Bcast" || call.name == "Exscan"); {
				case ignored:
					r.must(err)
				case r.Rank() == badRank:
					r.is(err, mappings.ErrReadOnly)
				default:
					r.checkMismatch(err, call, badRank)
				}
			}
			r.must(call.run(r.ctx, r.Comm, table.Data(), make([]int64, short*r.Size())))
		}
		own := make([]int64, short)
		if r.Rank() == 0 {
			own = table.Data()[:short]
		}
		r.must(comm.Scatter(r.ctx, r.Comm, table.Data(), own, 0))
		same(r, own, table.Data()[r.Rank()*short:][:short], "a Scatter in place")
	})
}

func TestBadCountsAreErrorsThatNameTheCause(t *testing.T) {
	conform(t, 3, func(r *rank) {
		for _, bad := range []struct {
			counts []int
			cause  string
		}{
			{[]int{1, -1, 3}, "negative count -1"},
			{[]int{1, math.MaxInt, math.MaxInt}, "too few"},
			{[]int{1, 1 + 1<<61, 1}, "too few"},
			{[]int{1, 1, 0}, "must have 2"},
			{[]int{1, 2}, "2 counts"},
			{nil, "0 counts"},
		} {
			good, counts, one, all := []int{1, 1, 1}, bad.counts, []int64{0}, make([]int64, 3)
			if r.Rank() != 0 {
				counts = good
			}
			for i, err := range []error{
				comm.Gatherv(r.ctx, r.Comm, one, all, counts, 0),
				comm.Scatterv(r.ctx, r.Comm, all, one, counts, 0),
				comm.Allgatherv(r.ctx, r.Comm, one, all, counts),
				comm.Alltoallv(r.ctx, r.Comm, all, all, counts, good),
				comm.Alltoallv(r.ctx, r.Comm, all, all, good, counts),
				comm.ReduceScatterv(r.ctx, r.Comm, all, one, counts, comm.Sum),
			} {
				r.check(errors.Is(err, comm.ErrMismatch) || i == 0 && r.Rank() != 0, "call %d with %v gave %v", i, bad.counts, err)
				r.check(r.Rank() != 0 || strings.Contains(fmt.Sprint(err), bad.cause), "%q does not say %q", err, bad.cause)
			}
		}
		// Each rank's counts fit its own slices, and their total, but not those of the others.
		counts, all := [][]int{{1, 2, 1}, {1, 1, 2}, {1, 2, 1}}[r.Rank()], make([]int64, 4)
		r.is(comm.Allgatherv(r.ctx, r.Comm, []int64{0}, all, counts), comm.ErrMismatch)
		r.is(comm.ReduceScatterv(r.ctx, r.Comm, all, []int64{0}, counts, comm.Sum), comm.ErrMismatch)
		r.works(r.Comm)
	})
}

func TestMismatchedTypesAndOperatorsFail(t *testing.T) {
	conform(t, 3, func(r *rank) {
		ctx, c, ints, floats := r.ctx, r.Comm, []int32{1, 2}, []float64{1}
		if r.Rank() == 1 {
			r.is(comm.Allreduce(ctx, c, floats, floats, comm.Sum), comm.ErrMismatch)
			r.is(comm.Allreduce(ctx, c, ints, ints, comm.Max), comm.ErrMismatch)
		} else {
			r.is(comm.Allreduce(ctx, c, ints, ints, comm.Sum), comm.ErrMismatch)
			r.is(comm.Allreduce(ctx, c, ints, ints, comm.Sum), comm.ErrMismatch)
		}
		for i, err := range []error{
			comm.Allreduce(ctx, c, floats, floats, comm.BitAnd), comm.Scan(ctx, c, floats, floats, comm.Op{}),
			comm.Exscan(ctx, c, floats, floats, comm.NewOp(compose)), comm.AllreduceFunc(ctx, c, floats, floats, nil),
			comm.ReduceFunc(ctx, c, floats, floats, nil, 0), comm.Bcast(ctx, c, ints, -1), comm.Gather(ctx, c, ints, ints, 3),
			comm.Scatter(ctx, c, ints, ints, comm.ProcNull), comm.Reduce(ctx, c, ints, ints, comm.Sum, 3),
		} {
			r.check(err != nil, "call %d was accepted", i)
		}
		r.works(c)
	})
}

func TestDifferentCollectivesFailAndBreakTheCommunicator(t *testing.T) {
	conform(t, 4, func(r *rank) {
		var err error
		if buf := make([]int64, r.Size()); r.Rank()%2 == 0 {
			err = r.Barrier(r.ctx)
		} else {
			err = comm.Alltoall(r.ctx, r.Comm, buf, buf)
		}
		if !errors.Is(err, comm.ErrMismatch) && !errors.Is(err, comm.ErrCut) {
			_ = as[*comm.RankLeftError](r, err)
		}
		r.check(r.Barrier(r.ctx) != nil, "the communicator still works")
		told := []int{0}
		if errors.Is(err, comm.ErrMismatch) && strings.Contains(err.Error(), "Alltoall") && strings.Contains(err.Error(), "Barrier") {
			told[0] = 1
		}
		r.must(comm.Allreduce(r.ctx, r.made(r.Shrink(r.ctx)), told, told, comm.Sum))
		r.check(told[0] > 0, "no rank was told of the two calls: %v", err)
	})
}

func TestAMessageLeftByAWrongRootIsNeverTakenForALaterOne(t *testing.T) {
	t.Parallel()
	runIn(t, settings(comm.DefaultRecvBudget), 2, func(r *rank) {
		r.must(comm.Bcast(r.ctx, r.Comm, []int{1}, r.Rank()))
		r.meet("both were the root")
		if err := comm.Bcast(r.ctx, r.Comm, []int{2}, 0); r.Rank() == 1 {
			r.is(err, comm.ErrMismatch)
		}
	})
}

func TestABarrierShowsThatRanksWhichOnlySentHadDisagreed(t *testing.T) {
	t.Parallel()
	for _, second := range []func(*rank) error{
		func(r *rank) error { return comm.Bcast(r.ctx, r.Comm, []int{1}, 1) },
		func(r *rank) error { return comm.Reduce(r.ctx, r.Comm, []int{1}, nil, comm.Sum, 0) },
	} {
		runIn(t, []setting{{"shm", comm.DefaultRecvBudget}}, 2, func(r *rank) {
			if r.Rank() == 0 {
				r.must(comm.Bcast(r.ctx, r.Comm, []int{1}, 0))
			} else {
				r.must(second(r))
			}
			r.meet("both have sent")
			r.check(r.Barrier(r.ctx) != nil, "the barrier passed")
		})
	}
}

func TestAnEmptyAllreduceNeverPassesForALongOne(t *testing.T) {
	t.Parallel()
	const length = 2_178_309 // its digest is that of 0
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}}, 2, func(r *rank) {
		buf := make([]byte, r.Rank()*length)
		r.is(comm.Allreduce(r.ctx, r.Comm, buf, buf, comm.Sum), comm.ErrMismatch)
		r.works(r.Comm)
	})
}

// A user-defined operator takes other trees than a built-in one, so ranks that disagree might never meet.
func TestAUserDefinedOperatorAgainstABuiltInOneFails(t *testing.T) {
	t.Parallel()
	runIn(t, settings(comm.DefaultRecvBudget), 4, func(r *rank) {
		op, data := comm.Sum, make([]int64, 4*r.Size())
		if r.Rank() == 2 {
			op = comm.NewOp(func(a, b int64) int64 { return a + b })
		}
		r.is(comm.ReduceScatter(r.ctx, r.Comm, data, make([]int64, 4), op), comm.ErrMismatch)
		r.is(comm.Allreduce(r.ctx, r.Comm, data, data, op), comm.ErrMismatch)
		if err := comm.Reduce(r.ctx, r.Comm, data, data, op, 1); r.Rank() == 1 {
			r.is(err, comm.ErrMismatch)
		}
		r.works(r.Comm)
	})
}

// An empty message fits a receive of any type, so only its tag can show the mismatch.
func TestARankWithAnotherTypeFailsAllThoughItsPartIsEmpty(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{links: "shm", budget: comm.DefaultRecvBudget}}, 3, func(r *rank) {
		counts := []int{100_000, 0, 0}
		if r.Rank() == 1 {
			r.is(comm.Allgatherv(r.ctx, r.Comm, nil, make([]float64, counts[0]), counts), comm.ErrMismatch)
		} else {
			r.is(comm.Allgatherv(r.ctx, r.Comm, make([]int64, counts[r.Rank()]), make([]int64, counts[0]), counts), comm.ErrMismatch)
		}
		r.works(r.Comm)
	})
}
