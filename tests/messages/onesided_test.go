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
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// The target computes until the last operation has arrived, so the job ends only if none needs its help.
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

// The others pass over such a rank in the queue, so it would hold the lock beside them.
func TestAnEvictedRankGetsNoLockBeforeItHasHeard(t *testing.T) {
	t.Parallel()
	job := withTimeout(workload.Job{Links: workload.Mixed, Ranks: 4, KeepGoing: true}, 2*time.Second)
	if got := lockAfterEviction.Start(t, job, none{}).Wait(); !strings.Contains(got.Stdout, "refused as evicted: true") {
		t.Errorf("%+v", got)
	}
}

func TestATargetThatComputesStillServes(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		job.Env = []string{"GOMAXPROCS=1"}
		t.Log("the longest round:", workload.PassiveTarget.Run(t, job, 3))
	})
}

func TestAStoppedNeighboursPartCanBeUsed(t *testing.T) {
	t.Parallel()
	if old := workload.StoppedNeighbour.Run(t, workload.Job{Links: workload.Shm, Ranks: 2}, none{}); old != 2 {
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

func TestCounterGivesWhatOneProcessDoes(t *testing.T) {
	onAllLinks(t, 5, func(t *testing.T, job workload.Job) {
		command := []string{harness.Binary(t, "examples/counter"), "-below", "200001"}
		_, want, _ := strings.Cut(harness.Succeed(t, command).Stdout, "\n")
		if got := job.Start(t, command).Wait(); got.Code != 0 || !strings.Contains(want, "###") || !strings.HasSuffix(got.Stdout, want) {
			t.Errorf("want %q, got %+v", want, got)
		}
	})
}

func TestCompleteHeedsItsContextWithoutBuffering(t *testing.T) {
	onAllLinks(t, 2, func(t *testing.T, job workload.Job) {
		workload.CompleteBesideAStoppedTarget.Run(t, withBudget(job, 0), none{})
	})
}

// evictedOrigin stops rank 0 within an epoch. Once resumed, it waits for its server to end, and tries the window.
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
	fmt.Println(os.Getpid(), "stops")
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	for serving := true; serving; time.Sleep(10 * time.Millisecond) {
		var stacks bytes.Buffer
		_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
		serving = strings.Contains(stacks.String(), "rma.(*server).serve")
	}
	putErr, lockErr := w.Put(ctx, []int{1}, 1, 0), w.Lock(ctx, rma.Shared, 0)
	fmt.Println("evicted:", errors.Is(putErr, comm.ErrEvicted), errors.Is(lockErr, comm.ErrEvicted))
	return none{}, putErr
})

func TestAnEvictedRankStopsServingAndBlamesNoTarget(t *testing.T) {
	t.Parallel()
	p := evictedOrigin.Start(t, withTimeout(workload.Job{Links: workload.TCP, Ranks: 2, KeepGoing: true}, 2*time.Second), none{})
	var pid int
	_, err := fmt.Sscan(p.AwaitOutput("rank 1 finished among 1", 1), &pid)
	harness.Check(t, err)
	harness.Check(t, syscall.Kill(pid, syscall.SIGCONT))
	if got := p.Wait(); !strings.Contains(got.Stdout, "evicted: true true") {
		t.Errorf("%+v", got)
	}
}
