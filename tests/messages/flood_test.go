package messages

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

func TestMasterServesEveryWorkerAndSurvivesOne(t *testing.T) {
	onAllLinks(t, 7, func(t *testing.T, job workload.Job) {
		params := workload.MasterParams{Threads: 2, Messages: 3000, Victim: 5, KillAfter: 1500}
		job = withBudget(job, size.MiB)
		job.KeepGoing = true
		report := workload.Master.Report(t, workload.Master.Start(t, job, params).Wait(), workload.Killed(params.Victim))
		checkPeak(t, job, report.Memory, size.MiB)
		if !slices.Equal(report.Dead, []int{params.Victim, params.Victim}) {
			t.Errorf("the master's two threads saw the deaths of %v", report.Dead)
		}
		for worker, served := range report.Served {
			if worker != 0 && worker != params.Victim && served != params.Threads*params.Messages {
				t.Errorf("worker %d was served %d times", worker, served)
			}
		}
	})
}

func TestKilledMasterEndsTheJob(t *testing.T) {
	onAllLinks(t, 5, func(t *testing.T, job workload.Job) {
		for _, keepGoing := range []bool{false, true} {
			job.KeepGoing = keepGoing
			got := workload.Master.Start(t, job, workload.MasterParams{Threads: 2, Duration: time.Hour, KillAfter: 100}).Wait()
			if got.Code != 137 || !strings.Contains(got.Stderr, workload.Killed(0)) {
				t.Errorf("keep going %v: %+v", job.KeepGoing, got)
			}
		}
	})
}

func TestRootThatFallsBehindStaysInItsBudgetAndGivesItBack(t *testing.T) {
	onAllLinks(t, 4, func(t *testing.T, job workload.Job) {
		params := workload.ReducesParams{Count: 10_000, Bytes: 4 * size.KiB, Late: 500 * time.Millisecond, Settle: 20 * time.Second}
		if race.Enabled {
			params.Count, params.Settle = 2000, 0
		}
		memory := workload.Reduces.Run(t, job, params).Memory
		checkPeak(t, job, memory, comm.DefaultRecvBudget)
		if memory.KeptPrivate > workload.Settled && !race.Enabled {
			t.Errorf("the root kept %s", size.Format(memory.KeptPrivate))
		}
	})
}

func TestLongRunOfSmallReduces(t *testing.T) {
	onAllLinks(t, 4, func(t *testing.T, job workload.Job) {
		params := workload.ReducesParams{Count: 20_000, Bytes: 8, Late: 200 * time.Millisecond}
		checkPeak(t, job, workload.Reduces.Run(t, withBudget(job, 64*size.KiB), params).Memory, 64*size.KiB)
	})
}

func TestCountsFromAnySourceThenBlocksFromOne(t *testing.T) {
	onAllLinks(t, 24, func(t *testing.T, job workload.Job) {
		burst := workload.Blocks.Run(t, job, workload.BlocksParams{Rounds: 4, Blocks: 60})
		checkPeak(t, job, burst.Memory, comm.DefaultRecvBudget)
	})
}

func TestLateReceiverGetsAllInOrderWithinItsBudget(t *testing.T) {
	onAllLinks(t, 9, func(t *testing.T, job workload.Job) {
		params := workload.FloodParams{Rounds: 4, Messages: 1000, Bytes: 13_184, Late: 500 * time.Millisecond}
		checkPeak(t, job, workload.Flood.Run(t, withBudget(job, 8*size.MiB), params).Memory, 8*size.MiB)
	})
}

func TestLongQueueDrainsInOrderBySource(t *testing.T) {
	onAllLinks(t, 5, func(t *testing.T, job workload.Job) { workload.Backlog.Run(t, job, 100_000) })
}

func TestSharedMemoryOfRanksThatAllTalk(t *testing.T) {
	onAllLinks(t, 8, func(t *testing.T, job workload.Job) {
		if held := workload.AllToAll.Run(t, job, none{}); held > 4*size.MiB {
			t.Errorf("%s for each rank", size.Format(held))
		}
	})
}
