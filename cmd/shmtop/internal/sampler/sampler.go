// Package sampler takes repeated readings of memory, and limits what they cost the node. A [Sampler] takes full samples
// through package accounting. A [Poller] reads only the cheap counters that shmtop run uses between samples.
package sampler

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

const (
	// costFactor is the minimum ratio of the time between samples to the CPU time of one sample. 50 gives 2% of a CPU.
	costFactor = 50
	// A sample that is slow without using CPU time is contending with the jobs for locks or for CPUs. The next sample
	// then waits delayFactor times as long, but at most maxDelay, because shmtop may merely have been suspended.
	delayFactor = 10
	maxDelay    = time.Minute
)

// Reading is one sample, or the reason why there is none.
type Reading struct {
	Report *accounting.Report
	// Runs are the onecopy programs in each job of the report, by the job's ID.
	Runs map[string][]diagnosis.Run
	Err  error
	// Cost is the CPU time that the sample took, and Interval is the time from its start to the start of the next.
	Cost, Interval time.Duration
}

// JobGone reports whether the reading failed because the selected process, job or cgroup no longer exists.
func (r Reading) JobGone() bool {
	return errors.Is(r.Err, accounting.ErrNoProcess) || errors.Is(r.Err, accounting.ErrNoJob) ||
		errors.Is(r.Err, accounting.ErrNoCgroup)
}

// Sampler says what to measure and how often.
type Sampler struct {
	Collector *accounting.Collector
	Scope     accounting.Scope
	// Interval is the time between samples, unless they would then cost over 2% of a core.
	Interval time.Duration
}

// Read takes one sample now. The caller should let the reading's Interval pass before the next.
func (s *Sampler) Read() Reading {
	// The cost is the whole process's CPU time, because a scan and its garbage collection use several threads.
	start, spent := time.Now(), CPUTime(unix.CLOCK_PROCESS_CPUTIME_ID)
	sample, err := s.Collector.Collect(s.Scope)
	reading := Reading{Err: err}
	if err == nil {
		reading.Report = accounting.Derive(sample)
		reading.Runs = s.runs(reading.Report)
	}
	reading.Cost = CPUTime(unix.CLOCK_PROCESS_CPUTIME_ID) - spent
	reading.Interval = max(s.Interval, costFactor*reading.Cost, min(delayFactor*time.Since(start), maxDelay))
	return reading
}

// runs finds the onecopy programs in each job by their status pages, and diagnoses what their ranks wait for.
func (s *Sampler) runs(report *accounting.Report) map[string][]diagnosis.Run {
	runs := map[string][]diagnosis.Run{}
	for _, job := range report.Jobs {
		var holders []int
		for _, segment := range job.Segments {
			if segment.Kind == accounting.Memfd && strings.Contains(segment.Name, status.SegmentLabel) {
				holders = append(holders, segment.Holders...)
			}
		}
		if len(holders) > 0 {
			runs[job.ID] = diagnosis.Diagnose(diagnosis.Observe(cmp.Or(s.Collector.ProcRoot, "/proc"), holders))
		}
	}
	return runs
}

// Run sends a reading at once, and then one in each interval. It closes the channel when ctx ends.
func (s *Sampler) Run(ctx context.Context) <-chan Reading {
	readings := make(chan Reading)
	go func() {
		defer close(readings)
		for {
			start := time.Now()
			reading := s.Read()
			select {
			case readings <- reading:
			case <-ctx.Done():
				return
			}
			select {
			case <-time.After(reading.Interval - time.Since(start)):
			case <-ctx.Done():
				return
			}
		}
	}()
	return readings
}

// CPUTime returns the CPU time of this process or thread. clock is CLOCK_PROCESS_CPUTIME_ID or CLOCK_THREAD_CPUTIME_ID.
func CPUTime(clock int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clock, &now) // every Linux has these clocks
	return time.Duration(now.Nano())
}
