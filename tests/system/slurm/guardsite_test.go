//go:build system

package slurm

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

func testGuardWithSiteSettings(t *testing.T) {
	harness.Succeed(t, []string{"scontrol", "create", "PartitionName=debug", "Nodes=n1", "Hidden=YES"})
	defer harness.Run(t, []string{"scontrol", "delete", "PartitionName=debug"})
	const files = "/dev/shm/guarded-"
	defer harness.Run(t, []string{"sh", "-c", "rm -f " + files + "*"})
	start := func(flags, bytes string) job {
		return submit(t, "sbatch "+flags+" --wrap 'fallocate -l "+bytes+" "+files+"$SLURM_JOB_ID; echo written; exec sleep 600'")
	}
	exempt := start("--partition=debug --mem=32M", "64M")
	tolerated := start("--mem=200M", "201M")
	stopped := start("--mem=40M", "64M")
	for _, j := range []job{exempt, tolerated, stopped} {
		j.awaitOutput("written", 1)
	}
	guard := harness.Start(t, strings.Fields(manual.Recipe(t, inRepository("docs/guard.md"), "--tolerance")))
	t.Cleanup(func() { t.Log(guard.Stderr()) })
	stopped.wantEnd("FAILED")
	awaitLog(t, guard, `there is no partition "gpu"`)
	awaitLog(t, guard, "slurm:"+exempt.id+"@n1: not guarded: partition debug is exempt")
	awaitLog(t, guard, "guarding, with an allocation of 200 MiB and a limit of 220 MiB")
	harness.WantText(t, guard.Stderr(), "over its limit of 44 MiB")
	harness.WantText(t, stopped.field("%k"), "over its allocation of 40 MiB")
	if strings.Count(guard.Stderr(), "warning") != 1 {
		t.Error("an exempt or tolerated job was warned")
	}

	response, err := http.Get("http://127.0.0.1:9759/metrics")
	harness.Check(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	harness.WantText(t, string(metrics), `shmtop_guard_stopped_jobs_total{dry_run="false"} 1`+"\n")
	harness.Succeed(t, []string{"scancel", exempt.id, tolerated.id})
}
