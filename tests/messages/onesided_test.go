package messages

import (
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// The target computes until the last operation has arrived, so the job ends only if none needs its help.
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
