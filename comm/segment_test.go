package comm_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func TestMismatchedSegmentCountsFailAndLeaveTheCommunicatorUsable(t *testing.T) {
	t.Parallel()
	const whole = 16 // a multiple of every collective's segment, so that only the number of segments differs
	runIn(t, []setting{{"shm", 0}, {"mixed", comm.DefaultRecvBudget}, {"shuffled", tinyBudget}}, 5, func(r *rank) {
		r.SetSegmentSize(tinySegment)
		send, recv := make([]int64, 3*whole*r.Size()), make([]int64, 3*whole*r.Size())
		for _, call := range collectives {
			for i, lengths := range [][2]int{{whole, 2 * whole}, {3 * whole, whole}, {0, 2 * whole}, {2 * whole, 1}, {2*whole + 1, 2*whole + 2}} {
				badRank, length := i%r.Size(), lengths[0]*r.Size()
				if r.Rank() == badRank {
					length = lengths[1] * r.Size()
				}
				r.checkMismatch(call.run(r.ctx, r.Comm, send[:length], recv[:length]), call, badRank)
			}
			r.must(call.run(r.ctx, r.Comm, send, recv))
		}
		r.works(r.Comm)
	})
}

func TestSegmentsNeverOverwriteWhatIsStillToBeSent(t *testing.T) {
	t.Parallel()
	const length = 37
	add := func(a, b int64) int64 { return a + b }
	runIn(t, []setting{{"shuffled", comm.DefaultRecvBudget}}, 4, func(r *rank) {
		r.SetSegmentSize(tinySegment)
		total := length * r.Size()
		for _, shift := range []int{-5, 5, length, length + 20} {
			shifted := func(data []int64, results int) (send, recv []int64) {
				room := make([]int64, 3*total)
				return append(room[total:total], data...), room[total+shift:][:results]
			}
			send, recv := shifted(pattern(2*r.Rank(), total), length)
			r.must(comm.ReduceScatter(r.ctx, r.Comm, send, recv, comm.Sum))
			same(r, recv, folded(add, r.Size(), total)[r.Rank()*length:][:length], "ReduceScatter, shifted by ", shift)

			send, recv = shifted(pattern(2*r.Rank(), total), total)
			r.must(comm.Exscan(r.ctx, r.Comm, send, recv, comm.Sum))
			if r.Rank() > 0 {
				same(r, recv, folded(add, r.Rank(), total), "Exscan, shifted by ", shift)
			}

			send, recv = shifted(pattern(r.Rank(), total), total)
			r.must(comm.Alltoall(r.ctx, r.Comm, send, recv))
			want, _ := r.joined(func(from int) []int64 { return pattern(from, total)[r.Rank()*length:][:length] })
			same(r, recv, want, "Alltoall, shifted by ", shift)
		}
	})
}

func TestSegmentsHoldWholeElements(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{"shuffled", comm.DefaultRecvBudget}}, 4, func(r *rank) {
		for _, segmentSize := range []int{4, 60} { // less than an element, and two and a half
			r.SetSegmentSize(segmentSize)
			own := slices.Repeat([][3]int64{{1, int64(r.Rank()), 2}}, 7)
			all := make([][3]int64, len(own)*r.Size())
			r.must(comm.Allgather(r.ctx, r.Comm, own, all))
			for i, got := range all {
				r.check(got == [3]int64{1, int64(i / len(own)), 2}, "element %d is %v", i, got)
			}
			r.must(comm.AllreduceFunc(r.ctx, r.Comm, own, own, func(a, b [3]int64) [3]int64 { return [3]int64{a[0] + b[0], b[1], a[2] * b[2]} }))
			same(r, own, slices.Repeat([][3]int64{{4, 3, 16}}, 7))
		}
	})
}

func TestAlltoallInPlaceTakesElementsThatFillTheScratch(t *testing.T) {
	t.Parallel()
	type huge [size.MiB/8 + 1]int64
	setting{"shm", 0}.run(t, 5, func(r *rank) {
		r.sendPolicy.IsOversubscribed = true
		buf := make([]huge, r.Size())
		for to := range buf {
			buf[to][0] = int64(10*r.Rank() + to)
		}
		r.must(comm.Alltoall(r.ctx, r.Comm, buf, buf))
		for from := range buf {
			r.check(buf[from][0] == int64(10*from+r.Rank()), "part %d starts with %d", from, buf[from][0])
		}
		if small := make([]int64, 40*r.Size()); r.Rank()%2 == 0 {
			r.is(comm.Alltoall(r.ctx, r.Comm, small, small), comm.ErrMismatch)
		} else {
			r.is(comm.Alltoall(r.ctx, r.Comm, buf, buf), comm.ErrMismatch)
		}
		r.works(r.Comm)
	})
}

// variants are the calls that take other paths than those in collectives do.
var variants = []collective{
	{"ReduceFunc to the last rank", toRoot, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.ReduceFunc(ctx, c, send, recv, compose, c.Size()-1)
	}},
	{"AllreduceFunc", allToAll, func(ctx context.Context, c *comm.Comm, send, recv []int64) error {
		return comm.AllreduceFunc(ctx, c, send, recv, compose)
	}},
}

// memStats reads the process's statistics on rank 0 while all other ranks wait. Those get zeros.
func (r *rank) memStats(when string) (stats runtime.MemStats) {
	r.meet("before " + when)
	if r.Rank() == 0 {
		runtime.ReadMemStats(&stats)
	}
	r.meet("after " + when)
	return stats
}

// This test measures the allocations of the whole process, so it is not parallel. Its segments fit in the small
// scratch buffer, and a collective whose scratch grows with the data would allocate the large one or more. The test
// also catches copies that the transport makes of long messages.
func TestScratchDoesNotGrowWithTheData(t *testing.T) {
	const ranks, part, segmentSize = 5, 256 * size.KiB / 8, 16 * size.KiB
	const limit = ranks * 128 * size.KiB // for the small scratch, and what the ranks allocate to meet and connect
	for _, links := range []string{"shm", "shuffled"} {
		setting{links, 0}.run(t, ranks, func(r *rank) {
			r.SetSegmentSize(segmentSize)
			send, recv := make([]int64, ranks*part), make([]int64, ranks*part)
			if r.Rank() == 0 {
				comm.DropScratch()
			}
			for _, call := range slices.Concat(collectives, variants) {
				for way, into := range [][]int64{recv, send} {
					name := fmt.Sprint(call.name, []string{"", ", where recv is send"}[way])
					before := r.memStats("starting " + name).TotalAlloc
					r.must(call.run(r.ctx, r.Comm, send, into))
					if grown := r.memStats("ending "+name).TotalAlloc - before; grown >= limit && !race.Enabled {
						// Under the race detector pools lose items on purpose.
						t.Errorf("%s: %s allocated %d bytes", links, name, grown)
					}
				}
			}
		})
	}
}

// The test measures the whole process's heap, so it does not run in parallel.
func TestACommunicatorKeepsNoMemoryOfAReduceScatter(t *testing.T) {
	const ranks, communicators, part = 4, 20, 2000
	setting{"mixed", comm.DefaultRecvBudget}.run(t, ranks, func(r *rank) {
		liveHeap := func(stage string) int {
			r.meet("collecting for " + stage)
			runtime.GC()
			return int(r.memStats(stage).HeapAlloc)
		}
		all := make([]*comm.Comm, communicators)
		for i := range all {
			all[i] = r.made(r.Dup(r.ctx))
		}
		send, recv := make([]int64, ranks*part), make([]int64, part)
		r.must(comm.ReduceScatter(r.ctx, r.Comm, send, recv, comm.Sum))
		before := liveHeap("the first count")
		for _, c := range all {
			r.must(comm.ReduceScatter(r.ctx, c, send, recv, comm.Sum))
		}
		kept := (liveHeap("the second count") - before) / (ranks * communicators)
		r.check(kept < 8*len(send)/2, "each communicator keeps %d bytes", kept)
		runtime.KeepAlive(all)
	})
}
