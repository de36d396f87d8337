package watch

import (
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func sampled(needMiB int64) accounting.Job {
	memory := accounting.Breakdown{Private: needMiB * size.MiB}
	return accounting.Job{Need: new(memory.Need()), Breakdown: &memory, Processes: []accounting.Process{{PID: 100}}, Complete: true, Exact: true}
}

func reportOn(jobs ...accounting.Job) *report.Report {
	var tracker peak.Tracker
	var seen gaps
	for _, job := range jobs {
		tracker.AddSample(0, job)
		seen.add(job)
	}
	r := report.New("", tracker.Peak(), 0, time.Second)
	seen.addTo(r)
	return r
}

func TestOnlyRepeatedReadFailuresMakeARunIncomplete(t *testing.T) {
	refused := sampled(1)
	refused.Missing = []accounting.Missing{{PID: 7, Reason: "smaps: permission denied"}}
	if r := reportOn(refused, sampled(9), refused); !r.Complete {
		t.Error(r.Summary())
	}
	if r := reportOn(sampled(9), refused, refused); r.Complete || !strings.Contains(r.Summary(), "at least 9 MiB") {
		t.Error(r.Summary())
	}
	refused.Cgroup = &accounting.Cgroup{Charged: refused.Need}
	if r := reportOn(sampled(9), refused, refused); !r.Complete {
		t.Error("the cgroup covers the process:\n", r.Summary())
	}
}

func TestATaskThatSlurmIsSlowToStartLeavesARunComplete(t *testing.T) {
	starting := sampled(1)
	starting.Processes = []accounting.Process{{PID: 7, Name: "slurmstepd"}}
	starting.Missing = []accounting.Missing{{PID: 7, Reason: "smaps: permission denied"}}
	if r := reportOn(starting, starting, sampled(9)); !r.Complete {
		t.Error(r.Summary())
	}
}

func TestUnreadWorkGetsNoSuggestion(t *testing.T) {
	for name, c := range map[string]struct {
		unreadMiB int64 // each of two processes
		samples   int
		suggests  bool
	}{
		"ranks":                             {100, 2, false},
		"setuid helpers":                    {5, 9, true},
		"large processes that start or end": {100, 1, true},
	} {
		job := sampled(50)
		for pid := range 2 {
			job.Missing = append(job.Missing, accounting.Missing{PID: pid})
			job.Processes = append(job.Processes, accounting.Process{PID: pid, HighWater: new(c.unreadMiB * size.MiB)})
		}
		var jobs []accounting.Job
		for range c.samples {
			jobs = append(jobs, job)
		}
		if r := reportOn(append(jobs, sampled(1))...); (r.SuggestedMem != nil) != c.suggests {
			t.Errorf("%s:\n%s", name, r.Summary())
		}
	}
}

func TestReadingsSlowDownToTwoPercentOfACPU(t *testing.T) {
	early := samplePacer()
	if got := early.pause(100*time.Millisecond, time.Millisecond); got > 5*time.Millisecond {
		t.Errorf("a job that has just started waits %v", got)
	}
	// Simulate a job that always has a new maximum, and so gets every extra sample that the budget allows.
	for _, cost := range []time.Duration{time.Millisecond, 20 * time.Millisecond, 500 * time.Millisecond} {
		const run = time.Hour
		var burst burstBudget
		polls, samples := pollPacer(), samplePacer()
		var spent, nextSample time.Duration
		for age := startupPhase; age < run; age += polls.pause(age, cost/10) {
			spent += cost / 10
			if age >= nextSample {
				spent += cost
				nextSample = age + samples.pause(age, cost)
			} else if burst.allows(age, false) {
				spent += cost
				burst.spent += cost
			}
		}
		if share := spent.Seconds() / run.Seconds(); share > 0.02 || share < 0.01 {
			t.Errorf("samples of %v take %.1f%% of a core", cost, 100*share)
		}
	}
}

// Without a sample after the command's exit, the memory that the command left behind would be missed.
func TestWatchSamplesAfterTheExit(t *testing.T) {
	w, err := New(Options{Interval: time.Hour}, nil)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan Exit, 1)
	ended <- Exit{}
	r := w.Watch(ended)
	if r.Samples != 3 {
		t.Errorf("got %d samples, want the baseline, one at the start and one after the exit", r.Samples)
	}
}
