package workload

import (
	"context"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
)

// OverlapParams are the parameters of Overlap.
type OverlapParams struct{ Bytes, Rounds int }

// OverlapReport has rank 0's median times.
type OverlapReport struct {
	Blocking time.Duration // of an Allreduce
	Compute  time.Duration // of the computation alone
	Both     time.Duration // of an Iallreduce, the computation and the Wait
}

// Hidden returns the part of the Allreduce's time that the computation hides, as the OSU benchmarks define it.
func (r OverlapReport) Hidden() float64 { return 1 - float64(r.Both-r.Compute)/float64(r.Blocking) }

// computeFactor is how many Allreduces the computation lasts. On two cores, an Allreduce alone has one for each rank.
// Beside the computation, both ranks' parts of it take turns on one, and so last about five times as long.
const computeFactor = 10

// Overlap has rank 0 do a fixed amount of arithmetic during an Iallreduce. The other ranks stand for other nodes, and do
// not compute. Two cores leave none idle for the kernel to choose, so the arithmetic gets one core to itself, and every
// other thread of the job gets the rest.
var Overlap = Define("overlap", func(ctx context.Context, world *comm.Comm, p OverlapParams) (report OverlapReport, err error) {
	if err := reserveCore(world.Rank() == 0); err != nil {
		return report, err
	}
	send, recv := make([]float64, p.Bytes/8), make([]float64, p.Bytes/8)
	steps := 100_000
	work := func() {
		if world.Rank() == 0 {
			runtime.KeepAlive(recurrence(steps))
		}
	}
	measure := func(rounds int) error {
		medians, err := interleave(ctx, world, rounds,
			func() error { return comm.Allreduce(ctx, world, send, recv, comm.Sum) },
			func() error {
				work()
				return nil
			},
			func() error {
				request := comm.Iallreduce(world, send, recv, comm.Sum)
				work()
				_, err := request.Wait(ctx)
				return err
			})
		report = OverlapReport{medians[0], medians[1], medians[2]}
		return err
	}
	if err := measure(p.Rounds/4 + 1); err != nil {
		return report, err
	}
	steps = int(float64(steps) * computeFactor * float64(report.Blocking) / float64(max(report.Compute, 1)))
	err = measure(p.Rounds)
	return report, err
})

// reserveCore keeps the process's threads off its first CPU. If forCaller is set, the calling goroutine runs there.
func reserveCore(forCaller bool) error {
	var first, rest unix.CPUSet
	if err := unix.SchedGetaffinity(0, &rest); err != nil {
		return err
	}
	if rest.Count() < 2 {
		return errors.New("there is no core to spare")
	}
	for cpu := 0; first.Count() == 0; cpu++ {
		if rest.IsSet(cpu) {
			first.Set(cpu)
			rest.Clear(cpu)
		}
	}
	if forCaller {
		runtime.LockOSThread() // from now on, new threads do not inherit from this one
	}
	threads, err := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		err = errors.Join(err, unix.SchedSetaffinity(thread.PID, &rest))
	}
	if forCaller {
		err = errors.Join(err, unix.SchedSetaffinity(0, &first))
	}
	return err
}

// interleave times the calls in turn, each after a barrier, and returns the median of each.
func interleave(ctx context.Context, world *comm.Comm, rounds int, calls ...func() error) ([]time.Duration, error) {
	times, medians := make([][]time.Duration, len(calls)), make([]time.Duration, len(calls))
	for range rounds {
		for i, call := range calls {
			// The second barrier finds all ranks awake, so that they leave it together.
			for range 2 {
				if err := world.Barrier(ctx); err != nil {
					return medians, err
				}
			}
			start := time.Now()
			if err := call(); err != nil {
				return medians, err
			}
			times[i] = append(times[i], time.Since(start))
		}
	}
	for i := range times {
		slices.Sort(times[i])
		medians[i] = times[i][rounds/2]
	}
	return medians, nil
}

// recurrence keeps a core busy, and touches no memory.
//
//go:noinline
func recurrence(steps int) (x float64) {
	for range steps {
		x = x*0.999 + 1
	}
	return x
}
