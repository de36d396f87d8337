package comm_test

import (
	"math/bits"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
)

// trafficLimit bounds what one rank sends in a collective of one segment.
type trafficLimit struct {
	name     string
	length   int // of a rank's part, in int64s
	messages int
	parts    int // the bytes, in parts
}

// trafficLimits returns the limits for a number of ranks, with two on each node. The logarithms are those of the nodes.
func trafficLimits(ranks int) []trafficLimit {
	const halved = 8200 // long enough for Rabenseifner's algorithm
	log := bits.Len(uint(ranks/2 - 1))
	return []trafficLimit{
		{"Bcast", halved, 3, 3},
		{"Reduce", halved, 1, 1},
		{"Allreduce", 1, log + 1, log + 1},
		{"Allreduce", halved, 2*log + 1, 4},
		{"Gather", 1, 1, ranks / 4},
		{"Scatter", 1, 9, ranks},
		{"Allgather", 1, 2*log + 1, 2 * ranks},
		{"Alltoall", 1, log + 1, (log + 1) * ranks / 2},
		{"Alltoall", 256, log + 1, (log + 1) * ranks / 2},
		{"ReduceScatter", 1, log + 1, (log + 1) * ranks},
		{"ReduceScatter", 256, (log + 1) + (2*log + 1), ranks}, // a barrier that compares the operators comes first
		{"Scan", 1, log + 1, log + 1},
	}
}

// With -v, this test prints the most messages and bytes that any rank sends.
func TestTrafficGrowsWithTheLogarithmOfTheNodes(t *testing.T) {
	t.Parallel()
	for _, ranks := range []int{34, 48, 66} {
		setting{"mixed", comm.DefaultRecvBudget}.run(t, ranks, func(r *rank) {
			measure := func(limit trafficLimit, call func()) {
				before := r.Sent()
				call()
				most := []int{r.Sent().Messages - before.Messages, r.Sent().Bytes - before.Bytes}
				r.must(comm.Reduce(r.ctx, r.Comm, most, most, comm.Max, 0))
				if r.Rank() != 0 {
					return
				}
				t.Logf("%d ranks, %s of %d bytes: %d messages, %d bytes", ranks, limit.name, 8*limit.length, most[0], most[1])
				if bytes := 8 * limit.length * limit.parts; most[0] > limit.messages || most[1] > bytes {
					t.Errorf("that is more than %d messages or %d bytes", limit.messages, bytes)
				}
			}
			for _, limit := range trafficLimits(ranks) {
				call := collectiveNamed(limit.name)
				buf := make([]int64, limit.length*ranks)
				measure(limit, func() { r.must(call.run(r.ctx, r.Comm, buf, buf)) })
			}
			log := bits.Len(uint(ranks/2 - 1))
			measure(trafficLimit{"Dup", 2, log + 1, log + 1}, func() { r.made(r.Dup(r.ctx)) })
			measure(trafficLimit{"Split", 4, 2*log + 1, 2 * ranks}, func() { r.made(r.Split(r.ctx, 0, 0)) })
		})
	}
}

func TestAScanTakesAtMostTwoMessagesForEachRankAndOneOnFewNodes(t *testing.T) {
	t.Parallel()
	for ranks, messages := range map[int]int{34: 2 * 34, 14: 13} {
		setting{"mixed", comm.DefaultRecvBudget}.run(t, ranks, func(r *rank) {
			for _, name := range []string{"Scan", "Exscan"} {
				before := r.Sent().Messages
				buf := make([]int64, ranks)
				r.must(collectiveNamed(name).run(r.ctx, r.Comm, buf, buf))
				total := []int{r.Sent().Messages - before}
				r.must(comm.Reduce(r.ctx, r.Comm, total, total, comm.Sum, 0))
				if r.Rank() == 0 && total[0] > messages {
					t.Errorf("%s on %d ranks takes %d messages", name, ranks, total[0])
				}
			}
		})
	}
}

func TestAnAlltoallOfLongPartsAmongSeveralRanksTakesOneMessageForEachPair(t *testing.T) {
	t.Parallel()
	setting{"mixed", comm.DefaultRecvBudget}.run(t, severalRanks, func(r *rank) {
		before := r.Sent().Messages
		buf := make([]int64, unforwarded*r.Size())
		r.must(comm.Alltoall(r.ctx, r.Comm, buf, buf))
		sent := r.Sent().Messages - before
		r.check(sent == r.Size()-1, "rank %d has sent %d messages", r.Rank(), sent)
	})
}

func TestDupWorksThoughRanksHaveMadeDifferentCommunicators(t *testing.T) {
	t.Parallel()
	setting{"mixed", 0}.run(t, manyRanks, func(r *rank) {
		alone := r.made(r.Split(r.ctx, r.Rank(), 0))
		if r.Rank() == 7 {
			r.made(alone.Dup(r.ctx))
		}
		r.works(r.made(r.Dup(r.ctx)))
	})
}
