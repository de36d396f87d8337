package messages

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// A sleeping rank must be woken by its doorbell or its socket. If that is broken, the rank still finds its message at the
// next round of housekeeping, so the test must tell the two apart without timing them. Housekeeping rewrites the
// rank's status page. A rank that has its message while its page is unchanged was therefore woken by the sender.
func TestSleepingRanksAreWoken(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		for _, call := range []string{"Recv", "Barrier", "Done"} {
			if !wakeSleepers.Run(t, job, call) {
				t.Errorf("in %d attempts, the ranks in %s were never woken before their next housekeeping", wakeAttempts, call)
			}
		}
	})
}

// wakeAttempts allows for a loaded machine, on which housekeeping may come first by chance. One success is enough.
const wakeAttempts = 30

// wakeSleepers has all other ranks sleep in the named call until rank 0 wakes them.
// It reports whether, in some attempt, they all woke with no housekeeping in between.
var wakeSleepers = workload.Define("wake-sleepers", func(ctx context.Context, world *comm.Comm, call string) (bool, error) {
	pids := make([]int, world.Size())
	if err := comm.Allgather(ctx, world, []int{os.Getpid()}, pids); err != nil {
		return false, err
	}
	for range wakeAttempts {
		// For each rank, when its page was last written, in nanoseconds. Rank 0's entries stay 0.
		asleep, awake := make([]int64, world.Size()), make([]int64, world.Size())
		if world.Rank() == 0 {
			awaitSleepers(pids, strings.Replace(call, "Done", "Recv", 1), asleep)
		}
		if call == "Done" && world.Rank() != 0 {
			<-comm.Irecv[byte](world, nil, 0, 0).Done()
		} else if err := workload.WaitForRankZero(ctx, world, call == "Barrier"); err != nil {
			return false, err
		}
		if world.Rank() != 0 {
			awake[world.Rank()] = statusPage(os.Getpid()).Written.UnixNano()
		}
		err := errors.Join(comm.Allreduce(ctx, world, awake, awake, comm.Max), comm.Bcast(ctx, world, asleep, 0))
		if err != nil || slices.Equal(asleep, awake) {
			return true, err
		}
	}
	return false, nil
})

// awaitSleepers waits until the status page of every rank but 0 shows it asleep in the call, and notes when each was written.
func awaitSleepers(pids []int, call string, written []int64) {
	start := time.Now()
	for rank := 1; rank < len(pids); rank++ {
		for {
			page := statusPage(pids[rank])
			if page.Written.After(start) && len(page.Waits) > 0 && page.Waits[0].Call == call {
				break
			}
			time.Sleep(5 * time.Millisecond)
		}
	}
	// The housekeeping that wrote a page polls once more, and must not find the message then.
	time.Sleep(20 * time.Millisecond)
	for rank := 1; rank < len(pids); rank++ {
		written[rank] = statusPage(pids[rank]).Written.UnixNano()
	}
}

// statusPage returns the status page of the rank with the pid. It panics if there is none, which fails the calling rank.
func statusPage(pid int) status.Rank {
	pages, err := status.Read(procfs.DefaultMountPoint, pid)
	if err != nil {
		panic(err)
	}
	return pages[slices.IndexFunc(pages, func(page status.Rank) bool { return page.PID == pid })]
}
