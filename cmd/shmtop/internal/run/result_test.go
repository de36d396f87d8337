package run

import (
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func sampled(needMiB, filesMiB int64) accounting.Job {
	memory := accounting.Breakdown{Private: needMiB * size.MiB, CleanFiles: filesMiB * size.MiB}
	return accounting.Job{Need: new(memory.Need()), Breakdown: &memory, Complete: true, Exact: true}
}

func TestSuggestion(t *testing.T) {
	for _, c := range []struct {
		samples      []accounting.Job
		highWaterMiB int64
		want         string
	}{
		{nil, 0, "16M"},
		{[]accounting.Job{sampled(20, 2)}, 22, "48M"},
		{[]accounting.Job{sampled(1, 0), sampled(700, 100), sampled(5, 0)}, 800, "960M"},
		{[]accounting.Job{sampled(5, 0)}, 300, "368M"},
	} {
		var seen history
		for _, job := range c.samples {
			seen.add(job, 0)
		}
		result := seen.result(ending{largest: processPeak{rss: c.highWaterMiB * size.MiB}}, mark{}, time.Second)
		if *result.SuggestedMem != c.want {
			t.Errorf("want %s:\n%s", c.want, result.summary())
		}
	}
}

func TestOnlyALastingRefusalMakesARunIncomplete(t *testing.T) {
	refused := sampled(1, 0)
	refused.Missing = []accounting.Missing{{PID: 7, Reason: "smaps: permission denied"}}
	var seen history
	for _, job := range []accounting.Job{refused, sampled(9, 0), refused} {
		seen.add(job, 0)
	}
	if result := seen.result(ending{}, mark{}, time.Second); !result.Complete {
		t.Error(result.summary())
	}
	seen.add(refused, 0)
	if result := seen.result(ending{}, mark{}, time.Second); result.Complete || !strings.Contains(result.summary(), "at least 9 MiB") {
		t.Error(result.summary())
	}
}

func TestATaskThatSlurmIsSlowToStartLeavesARunComplete(t *testing.T) {
	starting := sampled(1, 0)
	starting.Processes = []accounting.Process{{PID: 7, Name: "slurmstepd"}}
	starting.Missing = []accounting.Missing{{PID: 7, Reason: "smaps: permission denied"}}
	var seen history
	for _, job := range []accounting.Job{starting, starting, sampled(9, 0)} {
		seen.add(job, 0)
	}
	if result := seen.result(ending{}, mark{}, time.Second); !result.Complete {
		t.Error(result.summary())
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
		job := sampled(50, 0)
		for pid := range 2 {
			job.Missing = append(job.Missing, accounting.Missing{PID: pid})
			job.Processes = append(job.Processes, accounting.Process{PID: pid, HighWater: new(c.unreadMiB * size.MiB)})
		}
		var seen history
		for range c.samples {
			seen.add(job, 0)
		}
		seen.add(sampled(1, 0), 0)
		if result := seen.result(ending{}, mark{}, time.Second); (result.SuggestedMem != nil) != c.suggests {
			t.Errorf("%s:\n%s", name, result.summary())
		}
	}
}

func TestKillsAreKeptWhenTheirStepIsRemoved(t *testing.T) {
	var job jobCgroup
	for _, count := range []int64{0, 2, 2, 0, 1, 0} {
		job.follow(&accounting.Cgroup{OOMKills: &count})
	}
	if job.kills != 3 {
		t.Errorf("got %d kills, want 3", job.kills)
	}
}

func TestSamplingSlowsDown(t *testing.T) {
	if got := pause(100*time.Millisecond, 50*time.Millisecond); got > 5*time.Millisecond {
		t.Errorf("a young job waits %v", got)
	}
	if got := pause(time.Minute, 25*time.Second); got < 25*time.Second {
		t.Errorf("a costly sample is repeated after %v", got)
	}
}

func TestTimelineKeepsASpikeHoweverLongTheRun(t *testing.T) {
	var timeline Timeline
	for second := range 100_000 {
		need := int64(100)
		if second == 50_000 {
			need = 700
		}
		timeline.add(time.Duration(second)*time.Second, need)
	}
	half := strings.Repeat("▂", 23)
	if got := timeline.bars(); got != half+"█"+half+"▂" {
		t.Errorf("got %s", got)
	}
}
