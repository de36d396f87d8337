package comm_test

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/lane"
)

// The few ranks of a node read each other's data from the collective slots, and exchange messages with ranks that are late.
// Here the pairs of one call take either way, and some ranks post at the last moment.
func TestSmallReductionsAreRightHoweverLateRanksCome(t *testing.T) {
	t.Parallel()
	for _, ranks := range []int{2, 3, 8, lane.MaxSlotMembers} {
		runIn(t, []setting{{"shm", comm.DefaultRecvBudget}, {"shm", 0}}, ranks, func(r *rank) {
			lateness := rand.New(rand.NewPCG(1, uint64(r.Rank())))
			counts := r.CountSlots()
			for round := range min(140, 9000/ranks/ranks) {
				if lateness.IntN(8*ranks) == 0 {
					time.Sleep(time.Millisecond)
				}
				for range lateness.IntN(64) {
					runtime.Gosched()
				}
				r.sums(r.Comm, round, round%(lane.MaxSlotPayload/8+3))
			}
			r.usesSlots(r.Comm, counts)
		})
	}
}

// A communicator takes over the memory of a closed one, and its ranks may have made different numbers of them.
func TestSmallReductionsAreRightOnAnyNumberOfCommunicators(t *testing.T) {
	t.Parallel()
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}}, 3, func(r *rank) {
		alone := r.made(r.Split(r.ctx, r.Rank(), 0))
		for range 20 * r.Rank() {
			r.must(r.made(alone.Dup(r.ctx)).Close())
		}
		for round := range 300 {
			c := r.made(r.Dup(r.ctx))
			for length := range 3 {
				r.sums(c, round, length)
			}
			r.usesSlots(c, c.CountSlots())
			r.must(c.Close())
		}
	})
}

// usesSlots repeats an Allreduce until some rank has read a slot. That never happens if the slots are out of use.
func (r *rank) usesSlots(c *comm.Comm, counts *comm.SlotCounts) {
	const attempts = 10_000
	total := []int{0}
	for i := 0; i < attempts && total[0] == 0; i++ {
		r.must(comm.Allreduce(r.ctx, c, []int{counts.BySlot}, total, comm.Sum))
	}
	r.check(total[0] > 0, "all %d exchanges went by messages", counts.ByMessage)
}

// sums checks one Allreduce.
func (r *rank) sums(c *comm.Comm, seed, length int) {
	got, want := pattern(seed+c.Rank(), length), make([]int64, length)
	for rank := range c.Size() {
		for i, value := range pattern(seed+rank, length) {
			want[i] += value
		}
	}
	r.must(comm.Allreduce(r.ctx, c, got, got, comm.Sum))
	same(r, got, want, "the sums of round ", seed)
}
