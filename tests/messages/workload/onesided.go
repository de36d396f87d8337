package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/rma"
)

// withWindow wraps a rank's function, and gives it an RMA window with the given number of words on each rank.
func withWindow[P, R any](words int, rank func(context.Context, *comm.Comm, *rma.Window[int64], P) (R, error)) func(context.Context, *comm.Comm, P) (R, error) {
	return func(ctx context.Context, world *comm.Comm, params P) (report R, err error) {
		w, err := rma.Allocate[int64](ctx, world, words)
		if err != nil {
			return report, err
		}
		defer w.Close()
		report, err = rank(ctx, world, w, params)
		if err != nil {
			return report, err
		}
		return report, w.Free(ctx)
	}
}

// PassiveTarget has the last rank compute, without calling the library, while rank 0 reads its part of the window for the
// given number of rounds. It reports the longest time that a Lock, Get and Unlock took.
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

// StoppedLocalPeer has rank 0 work on rank 1's part while rank 1 is stopped, which shows that the operations need no
// message.
var StoppedLocalPeer = Define("stopped-local-peer", withWindow(1000, func(ctx context.Context, world *comm.Comm, w *rma.Window[int64], _ None) (int64, error) {
	pid := []int{os.Getpid()}
	if err := comm.Bcast(ctx, world, pid, 1); err != nil || world.Rank() != 0 {
		return 0, err
	}
	var old int64
	err := whileStopped(pid[0], func() error {
		ones := slices.Repeat([]int64{1}, 1000)
		err := errors.Join(w.Lock(ctx, rma.Exclusive, 1), w.Put(ctx, ones, 1, 0), rma.Accumulate(ctx, w, ones, 1, 0, comm.Sum), w.Flush(ctx, 1))
		var fetchErr error
		old, fetchErr = rma.FetchAndOp(ctx, w, 1, 1, 999, comm.Sum)
		return errors.Join(err, fetchErr, w.Unlock(ctx, 1))
	})
	return old, err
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
		time.Sleep(100 * time.Millisecond) // lets the others queue up for the lock; they cannot signal while they wait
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

// OneSidedFlood has every other rank send rank 0 the given number of puts of 2 KiB, and a tenth as many lock requests that
// time out.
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
		err = TimesOut(ctx, 20*time.Microsecond, func(ctx context.Context) error { return w.Lock(ctx, rma.Exclusive, 0) })
	}
	err = errors.Join(err, world.Barrier(ctx))
	if world.Rank() == 0 {
		err = errors.Join(err, w.Unlock(ctx, 0))
	}
	return meter.Read(), err
}))

// LockWait has all other ranks wait for rank 0's lock for the given time, and reports the most CPU time that one of them
// used.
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
