package messages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// lockAfterEviction stops rank 0 until the others have evicted it. Its first act afterwards is to take a lock in shared memory.
var lockAfterEviction = workload.Define("lock-after-eviction", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	w, err := rma.Allocate[int](ctx, world, 1)
	if err != nil {
		return none{}, err
	}
	pid := []int{os.Getpid()}
	if err := errors.Join(comm.Bcast(ctx, world, pid, 0), world.Barrier(ctx)); err != nil {
		return none{}, err
	}
	switch world.Rank() {
	case 0:
		runtime.GOMAXPROCS(1) // so this goroutine is the first to run afterwards
		runtime.LockOSThread()
		_ = syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.SIGSTOP)
		err := w.Lock(ctx, rma.Exclusive, 0)
		fmt.Println("refused as evicted:", errors.Is(err, comm.ErrEvicted))
		return none{}, err
	case 1:
		for len(world.Failed()) == 0 {
			time.Sleep(time.Millisecond)
		}
		return none{}, syscall.Kill(pid[0], syscall.SIGCONT)
	}
	return none{}, nil
})

// The other ranks skip an evicted rank in a lock's queue. If that rank could still take the lock, two ranks would hold it.
func TestAnEvictedRankGetsNoLockBeforeItHasHeard(t *testing.T) {
	t.Parallel()
	job := withTimeout(workload.Job{Links: workload.Mixed, Ranks: 4, KeepGoing: true}, 2*time.Second)
	if got := lockAfterEviction.Start(t, job, none{}).Wait(); !strings.Contains(got.Stdout, "refused as evicted: true") {
		t.Errorf("%+v", got)
	}
}

// The target computes until the last operation has arrived, so the job ends only if no operation needs the target to call
// the library.
func TestATargetThatComputesStillServes(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		job.Env = []string{"GOMAXPROCS=1"}
		workload.PassiveTarget.Run(t, job, 3)
	})
}

func TestAStoppedLocalPeersPartCanBeUsed(t *testing.T) {
	t.Parallel()
	if old := workload.StoppedLocalPeer.Run(t, workload.Job{Links: workload.Shm, Ranks: 2}, none{}); old != 2 {
		t.Errorf("the element was %d", old)
	}
}

func TestAKilledLockHolderFailsItsWaiters(t *testing.T) {
	onAllLinks(t, 4, func(t *testing.T, job workload.Job) {
		job.KeepGoing = true
		workload.KilledHolder.Report(t, workload.KilledHolder.Start(t, job, none{}).Wait(), workload.Killed(1))
	})
}

func TestAFloodOfPutsAndLockRequestsIsHeldBack(t *testing.T) {
	t.Parallel()
	job := withBudget(workload.Job{Links: workload.TCP, Ranks: 7}, size.MiB)
	checkPeak(t, job, workload.OneSidedFlood.Run(t, job, 10_000), size.MiB)
}

func TestCompleteHeedsItsContextWithoutBuffering(t *testing.T) {
	onAllLinks(t, 2, func(t *testing.T, job workload.Job) {
		workload.CompleteBesideAStoppedTarget.Run(t, withBudget(job, 0), none{})
	})
}

// evictedOrigin stops rank 0 within an epoch, until it is evicted. Once resumed, rank 0 waits for its RMA server to end, and
// then tries to use the window.
var evictedOrigin = workload.Define("evicted-origin", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	w, err := rma.Allocate[int](ctx, world, 1)
	if err != nil {
		return none{}, err
	}
	defer w.Close()
	if err := w.Fence(ctx); err != nil {
		return none{}, err
	}
	if world.Rank() == 1 {
		return recoverAndFinish(ctx, world)
	}
	if !rmaServerRuns() {
		return none{}, errors.New("found no goroutine of package rma, so its end could not be seen")
	}
	fmt.Println(os.Getpid(), "stops")
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	for rmaServerRuns() {
		time.Sleep(10 * time.Millisecond)
	}
	putErr, lockErr := w.Put(ctx, []int{1}, 1, 0), w.Lock(ctx, rma.Shared, 0)
	fmt.Println("evicted:", errors.Is(putErr, comm.ErrEvicted), errors.Is(lockErr, comm.ErrEvicted))
	return none{}, putErr
})

// rmaServerRuns reports whether any goroutine is running code of package rma, as a window's server does.
func rmaServerRuns() bool {
	var stacks bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
	return strings.Contains(stacks.String(), "onecopy/rma.")
}

func TestAnEvictedRankStopsServingAndBlamesNoTarget(t *testing.T) {
	t.Parallel()
	p := evictedOrigin.Start(t, withTimeout(workload.Job{Links: workload.TCP, Ranks: 2, KeepGoing: true}, 2*time.Second), none{})
	got := resumeAfter(t, p, "rank 1 finished among 1")
	if !strings.Contains(got.Stdout, "evicted: true true") {
		t.Errorf("%+v", got)
	}
}
