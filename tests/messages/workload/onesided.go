package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/rma"
)

// withWindow runs a rank's part with a window of so many words on each rank.
func withWindow[P, R any](words int, rank func(context.Context, *comm.Comm, *rma.Window[int64], P) (R, error)) func(context.Context, *comm.Comm, P) (R, error) {
	return func(ctx context.Context, world *comm.Comm, params P) (report R, err error) {
		w, err := rma.Allocate[int64](ctx, world, words)
		if err != nil {
			return report, err
		}
		defer w.Close()
		if report, err = rank(ctx, world, w, params); err != nil {
			return report, err
		}
		return report, w.Free(ctx)
	}
}

// PassiveTarget has the last rank compute, with no library call, until rank 0 has been at its part so many times.
// It reports the longest that a lock, get and unlock took.
var PassiveTarget = Define("passive-target", withWindow(2, func(ctx context.Context, world *comm.Comm, w *rma.Window[int64], rounds int) (longest time.Duration, err error) {
	target := world.Size() - 1
	w.Local()[1] = 42
	if err := world.Barrier(ctx); err != nil {
		return 0, err
	}
	for world.Rank() == target && atomic.LoadInt64(&w.Local()[0]) == 0 {
	}
	for round := 0; round < rounds && world.Rank() == 0; round++ {
		time.Sleep(10 * time.Millisecond) // so that every round finds the target's server asleep
		start, value := time.Now(), []int64{0}
		if err := errors.Join(w.Lock(ctx, rma.Shared, target), w.Get(ctx, value, target, 1), w.Unlock(ctx, target)); err != nil || value[0] != 42 {
			return 0, errors.Join(fmt.Errorf("got %d", value[0]), err)
		}
		longest = max(longest, time.Since(start))
	}
	if world.Rank() == 0 {
		err = errors.Join(w.Lock(ctx, rma.Exclusive, target), rma.Accumulate(ctx, w, []int64{1}, target, 0, comm.Sum), w.Unlock(ctx, target))
	}
	return longest, err
}))

// StoppedNeighbour has rank 0 work on rank 1's part while rank 1 is stopped, which shows that it takes no message.
var StoppedNeighbour = Define("stopped-neighbour", withWindow(1000, func(ctx context.Context, world *comm.Comm, w *rma.Window[int64], _ None) (int64, error) {
	pid := []int{os.Getpid()}
	if err := comm.Bcast(ctx, world, pid, 1); err != nil || world.Rank() != 0 {
		return 0, err
	}
	if err := syscall.Kill(pid[0], syscall.SIGSTOP); err != nil {
		return 0, err
	}
	ones := slices.Repeat([]int64{1}, 1000)
	err := errors.Join(w.Lock(ctx, rma.Exclusive, 1), w.Put(ctx, ones, 1, 0), rma.Accumulate(ctx, w, ones, 1, 0, comm.Sum), w.Flush(ctx, 1))
	old, fetchErr := rma.FetchAndOp(ctx, w, 1, 1, 999, comm.Sum)
	return old, errors.Join(err, fetchErr, w.Unlock(ctx, 1), syscall.Kill(pid[0], syscall.SIGCONT))
}))

// KilledHolder kills rank 1 while it holds the last rank's lock. It reports how long the slowest waiter took to hear.
var KilledHolder = Define("killed-holder", withWindow(1, func(ctx context.Context, world *comm.Comm, w *rma.Window[int64], _ None) (time.Duration, error) {
	target := world.Size() - 1
	if world.Rank() == 1 {
		if err := w.Lock(ctx, rma.Exclusive, target); err != nil {
			return 0, err
		}
	}
	if err := world.Barrier(ctx); err != nil {
		return 0, err
	}
	if world.Rank() == 1 {
		time.Sleep(100 * time.Millisecond) // for the others to queue up; it cannot ask them
		Die()
	}
	start := time.Now()
	if err := w.Lock(ctx, rma.Shared, target); !IsDeathOf(err, 1) {
		return 0, errors.Join(errors.New("the lock did not report the death"), err)
	}
	waited := []time.Duration{time.Since(start)}
	survivors, err := world.Shrink(ctx)
	if err != nil {
		return 0, err
	}
	err = errors.Join(w.Lock(ctx, rma.Exclusive, 0), w.Unlock(ctx, 0), comm.Allreduce(ctx, survivors, waited, waited, comm.Max))
	return waited[0], err
}))

// OneSidedFlood has every other rank send rank 0 so many puts of 2 KiB, and a tenth as many lock requests that it gives up.
var OneSidedFlood = Define("one-sided-flood", withWindow(2*size.KiB/8, func(ctx context.Context, world *comm.Comm, w *rma.Window[int64], count int) (Memory, error) {
	meter, block := StartMeter(), make([]int64, len(w.Local()))
	err := errors.Join(w.Lock(ctx, rma.Shared, 0), world.Barrier(ctx))
	for i := 0; i < count && err == nil && world.Rank() != 0; i++ {
		err = w.Put(ctx, block, 0, 0)
	}
	if world.Rank() != 0 {
		err = errors.Join(err, w.Unlock(ctx, 0))
	}
	for i := 0; i < count/10 && err == nil && world.Rank() != 0; i++ {
		brief, cancel := context.WithTimeout(ctx, 20*time.Microsecond)
		if refusal := w.Lock(brief, rma.Exclusive, 0); !errors.Is(refusal, context.DeadlineExceeded) {
			err = errors.Join(errors.New("a lock that rank 0 holds did not time out"), refusal)
		}
		cancel()
	}
	if err = errors.Join(err, world.Barrier(ctx)); world.Rank() == 0 {
		err = errors.Join(err, w.Unlock(ctx, 0))
	}
	return meter.Read(), err
}))

// LockWait has all other ranks wait so long for rank 0's lock, and reports the most CPU time that one used.
var LockWait = Define("lock-wait", withWindow(1, func(ctx context.Context, world *comm.Comm, w *rma.Window[int64], wait time.Duration) (time.Duration, error) {
	var err error
	if world.Rank() == 0 {
		err = w.Lock(ctx, rma.Exclusive, 0)
	}
	err = errors.Join(err, world.Barrier(ctx))
	before := ownCPU()
	if world.Rank() == 0 {
		time.Sleep(wait)
	} else {
		err = errors.Join(err, w.Lock(ctx, rma.Exclusive, 0))
	}
	used := []time.Duration{ownCPU() - before}
	err = errors.Join(err, w.Unlock(ctx, 0), comm.Allreduce(ctx, world, used, used, comm.Max))
	return used[0], err
}))
