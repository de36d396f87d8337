// Package sampler measures memory again and again, without becoming a burden to the node.
package sampler

import (
	"cmp"
	"context"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

const (
	// costFactor is how many times its cost must pass from one sample to the next: 50 makes 2% of a core.
	costFactor = 50
	// A sample that is slow without using a core contends for locks with the jobs, or for the cores of a full node.
	// That slows sampling too, but within a bound, since shmtop may only have been suspended meanwhile.
	delayFactor  = 10
	longestDelay = time.Minute
)

// Reading is one sample, or the reason why there is none.
type Reading struct {
	Report *accounting.Report
	// Runs are the onecopy programs in each job of the report, by the job's ID.
	Runs map[string][]diagnosis.Run
	Err  error
	// Cost is the processor time that the sample took, and Interval the time from its start to the next one's.
	Cost, Interval time.Duration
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
	// A scan and its garbage are spread over several threads.
	start, spent := time.Now(), CPUTime(unix.CLOCK_PROCESS_CPUTIME_ID)
	sample, err := s.Collector.Collect(s.Scope)
	reading := Reading{Err: err}
	if err == nil {
		reading.Report = accounting.Derive(sample)
		reading.Runs = s.runs(reading.Report)
	}
	reading.Cost = CPUTime(unix.CLOCK_PROCESS_CPUTIME_ID) - spent
	reading.Interval = max(s.Interval, costFactor*reading.Cost, min(delayFactor*time.Since(start), longestDelay))
	return reading
}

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

// CPUTime returns what this process or thread has used, by CLOCK_PROCESS_CPUTIME_ID or CLOCK_THREAD_CPUTIME_ID.
func CPUTime(clock int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clock, &now) // every Linux has these clocks
	return time.Duration(now.Nano())
}
