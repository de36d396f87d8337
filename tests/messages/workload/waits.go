package workload

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// IdleParams are the parameters of Idle.
type IdleParams struct {
	Wait      time.Duration
	InBarrier bool // the ranks wait in Barrier instead of Recv
}

// IdleReport is the CPU time that a wait took.
type IdleReport struct {
	Rank     time.Duration // the most that any rank used
	Launcher time.Duration // the sum over launch's three processes
}

// Idle has all other ranks wait for rank 0, which sleeps.
var Idle = Define("idle", func(ctx context.Context, world *comm.Comm, p IdleParams) (report IdleReport, err error) {
	start := now()
	if err := world.Barrier(ctx); err != nil {
		return report, err
	}
	if world.Rank() == 0 {
		before := launcherCPU()
		time.Sleep(p.Wait)
		report.Launcher = launcherCPU() - before
	}
	before := ownCPU()
	err = WaitForRankZero(ctx, world, p.InBarrier)
	used := []time.Duration{ownCPU() - before}
	if waited := now() - start; err == nil && waited < p.Wait {
		err = fmt.Errorf("the wait ended after %v", waited)
	}
	err = errors.Join(err, comm.Reduce(ctx, world, used, used, comm.Max, 0))
	report.Rank = used[0]
	return report, err
})

// WaitForRankZero blocks the other ranks, in Barrier or else in Recv, until rank 0 calls it too.
func WaitForRankZero(ctx context.Context, world *comm.Comm, inBarrier bool) (err error) {
	switch {
	case inBarrier:
		err = world.Barrier(ctx)
	case world.Rank() != 0:
		_, err = comm.Recv[byte](ctx, world, nil, 0, 0)
	default:
		for rank := 1; rank < world.Size(); rank++ {
			err = errors.Join(err, comm.Send[byte](ctx, world, nil, rank, 0))
		}
	}
	return err
}

// Barriers reports the time that the given number of barriers takes, and checks that no rank left one before all had entered
// it.
var Barriers = Define("barriers", func(ctx context.Context, world *comm.Comm, count int) (time.Duration, error) {
	times := make([]time.Duration, count+1)
	for i := range times {
		if err := world.Barrier(ctx); err != nil {
			return 0, err
		}
		times[i] = now()
	}
	latest := make([]time.Duration, len(times))
	if err := comm.Allreduce(ctx, world, times, latest, comm.Max); err != nil {
		return 0, err
	}
	for i := range count {
		if times[i+1] < latest[i] {
			return 0, fmt.Errorf("left barrier %d before another rank had entered it", i+1)
		}
	}
	return times[count] - times[0], nil
})
