// Package messages tests messaging between real processes, on shared memory, on TCP and on both.
package messages

import (
	"flag"
	"fmt"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

type none = workload.None

func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are CPUs.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	workload.Programs["leave-early"] = leaveEarly
	harness.Main(m, workload.Programs)
}

// onAllLinks runs a test with a job of each kind.
func onAllLinks(t *testing.T, ranks int, test func(*testing.T, workload.Job)) {
	t.Parallel()
	for _, links := range workload.AllLinks {
		t.Run(string(links), func(t *testing.T) {
			t.Parallel()
			test(t, workload.Job{Links: links, Ranks: ranks})
		})
	}
}

func withBudget(job workload.Job, bytes int) workload.Job {
	job.Env = []string{fmt.Sprint(jobenv.RecvBudget, "=", bytes)}
	return job
}

// checkPeak checks a rank's peak memory. Beyond its receive budget, the rank may use 2 MiB for the Go runtime and 1 MiB for
// each link, up to 16 MiB in all.
func checkPeak(t *testing.T, job workload.Job, memory workload.Memory, budget int) {
	t.Helper()
	t.Logf("%+v", memory)
	if limit := budget + min(2+job.Ranks, 16)*size.MiB; memory.Peak > limit && !race.Enabled { // the detector's memory dwarfs the library's
		t.Errorf("resident memory grew by %s, which is past %s", size.Format(memory.Peak), size.Format(limit))
	}
}
