package comm_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
)

// tinySegment holds four int64s.
const tinySegment = 32

// buffered int64s are long enough for the send buffer.
const buffered = 1030

// unforwarded int64s are too long for a part that other ranks forward.
const unforwarded = 513

// With severalRanks on several nodes, Alltoall and Scan are logarithmic. With manyRanks so are Gather and Scatter, and all
// collectives on one node.
const severalRanks, manyRanks = 11, 35

// atManySizes runs a program with every number of ranks and every part length that reaches a different algorithm.
func atManySizes(t *testing.T, program func(r *rank, length int, inPlace bool)) {
	t.Parallel()
	run := func(all []setting, ranks int) {
		runIn(t, all, ranks, func(r *rank) {
			program(r, short, ranks%2 == 0)
			if ranks == severalRanks {
				program(r, unforwarded, ranks%2 != 0)
			}
			if ranks <= 8 {
				program(r, 0, false)
				program(r, short, ranks%2 != 0)
				program(r, 8201, r.budget == tinyBudget) // long enough for Rabenseifner's algorithm, and for two owners
			}
			if ranks <= 8 && r.links == "shm" || r.links == "mixed" && r.budget == comm.DefaultRecvBudget {
				for _, r.sendPolicy.IsOversubscribed = range []bool{false, true} {
					program(r, 40, r.budget == 0) // too long for the slots
					if r.budget != 0 {            // a buffered send needs credit
						program(r, buffered, r.sendPolicy.IsOversubscribed)
					}
				}
			}
			if ranks < manyRanks {
				r.SetSegmentSize(tinySegment)
				program(r, 21, r.budget != tinyBudget) // two segments of an Alltoall, and six of most others
			}
		})
	}
	run(settings(comm.DefaultRecvBudget, tinyBudget, 0), 5)
	for _, ranks := range []int{1, 2, 3} {
		run([]setting{{"shm", tinyBudget}, {"shuffled", 0}}, ranks)
	}
	run([]setting{{"shm", 0}, {"shuffled", tinyBudget}}, 8)
	run([]setting{{"shuffled", comm.DefaultRecvBudget}}, severalRanks)
	run([]setting{{"shm", 0}}, manyRanks)
}

func (r *rank) roots() []int { return slices.Compact([]int{0, r.Size() / 2, r.Size() - 1}) }

// joined returns the parts of all ranks, in their order.
func (r *rank) joined(part func(rank int) []int64) (all []int64, counts []int) {
	for rank := range r.Size() {
		data := part(rank)
		all, counts = append(all, data...), append(counts, len(data))
	}
	return all, counts
}

func (r *rank) ownPart(all []int64, counts []int) []int64 {
	for _, count := range counts[:r.Rank()] {
		all = all[count:]
	}
	return all[:counts[r.Rank()]]
}

// uneven varies a length from rank to rank, down to 0.
func uneven(length, rank int) int { return length * ((rank + 1) % 3) / 2 }

// result returns where a collective is to put so many elements: in send if it works in place.
func result(send []int64, length int, inPlace bool) []int64 {
	if inPlace {
		return send[:length]
	}
	return pattern(-7, length)
}

func TestBcast(t *testing.T) {
	atManySizes(t, func(r *rank, length int, _ bool) {
		for _, root := range r.roots() {
			data := pattern(r.Rank(), length)
			r.must(comm.Bcast(r.ctx, r.Comm, data, root))
			same(r, data, pattern(root, length))
		}
	})
}

func TestGatherScatterAndAllgather(t *testing.T) {
	atManySizes(t, checkGathers)
	setting{"shuffled", 0}.run(t, manyRanks, func(r *rank) {
		checkGathers(r, short, true)
		checkGathers(r, unforwarded, false)
	})
}

func checkGathers(r *rank, length int, inPlace bool) {
	for _, variable := range []bool{false, true} {
		want, counts := r.joined(func(rank int) []int64 {
			if variable {
				return pattern(rank, uneven(length, rank))
			}
			return pattern(rank, length)
		})
		mine := r.ownPart(want, counts)
		fresh := func() (own, all []int64) {
			all = make([]int64, len(want))
			if inPlace {
				return append(r.ownPart(all, counts)[:0], mine...), all
			}
			return slices.Clone(mine), all
		}
		own, all := fresh()
		if variable {
			r.must(comm.Allgatherv(r.ctx, r.Comm, own, all, counts))
		} else {
			r.must(comm.Allgather(r.ctx, r.Comm, own, all))
		}
		same(r, all, want, "Allgather")
		for _, root := range r.roots() {
			own, all := fresh()
			want, counts := want, counts
			if r.Rank() != root {
				all, want, counts = nil, nil, nil
			}
			if variable {
				r.must(comm.Gatherv(r.ctx, r.Comm, own, all, counts, root))
			} else {
				r.must(comm.Gather(r.ctx, r.Comm, own, all, root))
			}
			same(r, all, want, "Gather")
			if !inPlace || r.Rank() != root {
				clear(own)
			}
			if variable {
				r.must(comm.Scatterv(r.ctx, r.Comm, all, own, counts, root))
			} else {
				r.must(comm.Scatter(r.ctx, r.Comm, all, own, root))
			}
			same(r, own, mine, "Scatter")
			same(r, all, want, "what was scattered")
		}
	}
}

func TestAlltoall(t *testing.T) {
	atManySizes(t, func(r *rank, length int, inPlace bool) {
		for shape, count := range []func(from, to int) int{
			func(int, int) int { return length },
			func(from, to int) int { return uneven(length, from+to) },
			func(from, to int) int { return uneven(length, from*from+2*to) },
		} {
			part := func(from, to int) []int64 { return pattern(100*from+to, count(from, to)) }
			send, sendCounts := r.joined(func(to int) []int64 { return part(r.Rank(), to) })
			want, recvCounts := r.joined(func(from int) []int64 { return part(from, r.Rank()) })
			send = slices.Grow(send, len(want))
			recv := result(send, len(want), inPlace && r.Rank() != 1) // each rank may choose for itself whether to work in place
			if shape == 0 {
				r.must(comm.Alltoall(r.ctx, r.Comm, send, recv))
			} else {
				r.must(comm.Alltoallv(r.ctx, r.Comm, send, recv, sendCounts, recvCounts))
			}
			same(r, recv, want, "shape ", shape)
		}
	})
}

// compose is an operator that is associative and does not commute. It composes the maps x -> m*x + c, where m and c
// are the halves of an int64.
func compose(a, b int64) int64 {
	am, ac, bm, bc := uint32(a>>32)|1, uint32(a), uint32(b>>32)|1, uint32(b)
	return int64(am*bm)<<32 | int64(ac*bm+bc)
}

func TestReductionsCombineInRankOrder(t *testing.T) {
	atManySizes(t, func(r *rank, length int, inPlace bool) {
		checkReductions(r, comm.NewOp(compose), compose, length, inPlace)
	})
}

func TestReductionsSum(t *testing.T) {
	atManySizes(t, func(r *rank, length int, inPlace bool) {
		checkReductions(r, comm.Sum, func(a, b int64) int64 { return a + b }, length, inPlace)
	})
}

// folded is the reference reduction: it combines the data of the first ranks one after another.
//
//go:norace
func folded(combine func(a, b int64) int64, ranks, length int) []int64 {
	sum := pattern(0, length)
	for rank := 1; rank < ranks; rank++ {
		for i, value := range pattern(2*rank, length) {
			sum[i] = combine(sum[i], value)
		}
	}
	return sum
}

func checkReductions(r *rank, op comm.Op, combine func(a, b int64) int64, length int, inPlace bool) {
	try := func(name string, sendLength int, want []int64, call func(send, recv []int64) error) {
		send := pattern(2*r.Rank(), sendLength)
		recv := result(send, len(want), inPlace)
		r.must(call(send, recv))
		same(r, recv, want, name)
		if !inPlace {
			same(r, send, pattern(2*r.Rank(), sendLength), "send after ", name)
		}
	}
	ctx, c, total := r.ctx, r.Comm, folded(combine, r.Size(), length)
	try("Allreduce", length, total, func(send, recv []int64) error { return comm.Allreduce(ctx, c, send, recv, op) })
	try("AllreduceFunc", length, total, func(send, recv []int64) error { return comm.AllreduceFunc(ctx, c, send, recv, combine) })
	for _, root := range r.roots() {
		want := total
		if r.Rank() != root {
			want = nil
		}
		try("Reduce", length, want, func(send, recv []int64) error { return comm.Reduce(ctx, c, send, recv, op, root) })
		try("ReduceFunc", length, want, func(send, recv []int64) error { return comm.ReduceFunc(ctx, c, send, recv, combine, root) })
	}
	try("Scan", length, folded(combine, r.Rank()+1, length), func(send, recv []int64) error { return comm.Scan(ctx, c, send, recv, op) })
	before := folded(combine, r.Rank(), length)
	if r.Rank() == 0 {
		before = result(before, length, inPlace)
	}
	try("Exscan", length, before, func(send, recv []int64) error { return comm.Exscan(ctx, c, send, recv, op) })

	length = min(length, buffered) // each rank's part, of a slice that is then long enough
	whole := folded(combine, r.Size(), length*r.Size())
	try("ReduceScatter", len(whole), whole[length*r.Rank():][:length], func(send, recv []int64) error {
		return comm.ReduceScatter(ctx, c, send, recv, op)
	})
	shape, counts := r.joined(func(rank int) []int64 { return whole[:uneven(length, rank)] })
	try("ReduceScatterv", len(shape), r.ownPart(whole, counts), func(send, recv []int64) error {
		return comm.ReduceScatterv(ctx, c, send, recv, counts, op)
	})
}

func TestTheSendBufferServesSeveralReadersOrAnOversubscribedOne(t *testing.T) {
	t.Parallel()
	setting{"shm", comm.DefaultRecvBudget}.run(t, 3, func(r *rank) {
		send, recv := make([]int64, buffered*r.Size()), make([]int64, buffered*r.Size())
		for _, call := range collectives {
			for _, r.sendPolicy.IsOversubscribed = range []bool{false, true} {
				multicasts := slices.Contains([]string{"Bcast", "Allreduce", "Allgather", "Allgatherv"}, call.name)
				want, sends := multicasts || r.sendPolicy.IsOversubscribed, []int{0}
				for attempt := 0; sends[0] == 0 && (want || attempt < 3); attempt++ { // a sender starts without credit
					r.check(attempt < 1000, "%s never used the send buffer", call.name)
					r.sendPolicy.Buffered = 0
					r.must(call.run(r.ctx, r.Comm, send, recv))
					r.must(comm.Allreduce(r.ctx, r.Comm, []int{r.sendPolicy.Buffered}, sends, comm.Sum))
				}
				r.check(want || sends[0] == 0, "%s copied for a single reader that has a core", call.name)
			}
		}
	})
}

func TestEveryOperator(t *testing.T) {
	conform(t, 3, func(r *rank) {
		send := [][]int16{{6, 0, -1}, {3, 0, 0}, {7, 0, 4}}[r.Rank()]
		for _, c := range []struct {
			op   comm.Op
			want []int16
		}{
			{comm.Sum, []int16{16, 0, 3}}, {comm.Prod, []int16{126, 0, 0}}, {comm.Min, []int16{3, 0, -1}}, {comm.Max, []int16{7, 0, 4}},
			{comm.LogicalAnd, []int16{1, 0, 0}}, {comm.LogicalOr, []int16{1, 0, 1}}, {comm.LogicalXor, []int16{1, 0, 0}},
			{comm.BitAnd, []int16{2, 0, 0}}, {comm.BitOr, []int16{7, 0, -1}}, {comm.BitXor, []int16{2, 0, -5}},
		} {
			got := make([]int16, len(send))
			r.must(comm.Allreduce(r.ctx, r.Comm, send, got, c.op))
			same(r, got, c.want, c.op)
		}
	})
}

func TestMinLocAndMaxLocPreferTheLowestIndex(t *testing.T) {
	type located = comm.ValueIndex[float64]
	conform(t, 5, func(r *rank) {
		index := 10 - r.Rank()
		send := []located{{float64(r.Rank() % 2), index}, {[]float64{0, math.NaN(), 5, math.NaN(), -1}[r.Rank()], index}}
		least, greatest := make([]located, 2), make([]located, 2)
		r.must(comm.AllreduceFunc(r.ctx, r.Comm, send, least, comm.MinLoc))
		r.must(comm.AllreduceFunc(r.ctx, r.Comm, send, greatest, comm.MaxLoc))
		got := fmt.Sprint(least, greatest)
		r.check(got == "[{0 6} {NaN 7}] [{1 7} {NaN 7}]", "got %s", got)
	})
}

func TestFloatingPointResultsDependOnNeitherRankNorRunNorBudget(t *testing.T) {
	var first sync.Map
	conform(t, 7, func(r *rank) {
		agree := func(values []float64, key ...any) {
			want, _ := first.LoadOrStore(fmt.Sprintln(r.links, len(values), key), slices.Clone(values))
			same(r, values, want.([]float64), key...)
		}
		random := rand.New(rand.NewPCG(2, uint64(r.Rank())))
		for _, length := range []int{7 * 9, 7 * 700} {
			send, recv := make([]float64, length), make([]float64, length)
			for i := range send {
				send[i] = math.Ldexp(random.NormFloat64(), random.IntN(40)) // so that the order of adding shows
			}
			for range 2 {
				r.must(comm.Allreduce(r.ctx, r.Comm, send, recv, comm.Sum))
				agree(recv, "Allreduce")
				r.must(comm.Reduce(r.ctx, r.Comm, send, recv, comm.Sum, 3))
				if r.Rank() == 3 {
					agree(recv, "Reduce")
				}
				r.must(comm.Scan(r.ctx, r.Comm, send, recv, comm.Sum))
				agree(recv, "Scan", r.Rank())
				r.must(comm.ReduceScatter(r.ctx, r.Comm, send, recv[:length/7], comm.Sum))
				agree(recv[:length/7], "ReduceScatter", r.Rank())
			}
		}
	})
}

func TestSplitSharedGroupsTheRanksOfANode(t *testing.T) {
	conform(t, 6, func(r *rank) {
		node := r.made(r.SplitShared(r.ctx))
		r.works(node)
		r.check(node.Size() == map[string]int{"shm": 6, "tcp": 1, "mixed": 2, "shuffled": 2}[r.links], "the node has %d ranks", node.Size())
		for rank := range r.Size() {
			_, shares := r.Translate(rank, node)
			r.check(shares == (r.Node(rank) == r.Node(r.Rank())), "rank %d is on node %d", rank, r.Node(rank))
		}
		r.check(r.links != "shuffled" || r.Node(0) == r.Node(3), "the suite's shuffled ranks are in order")
	})
}
