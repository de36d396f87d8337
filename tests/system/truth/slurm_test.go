//go:build system

package truth

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// batchScript runs its arguments. It then stays until it is cancelled, since sstat and the job's cgroup go with the job.
const batchScript = `#!/bin/sh
"$@"
echo $? >status
exec sleep infinity
`

// batchJob is a job that Slurm has started.
type batchJob struct {
	job
	id, cgroup string
}

// submit returns as soon as the job has a cgroup, which is before its script starts.
func submit(t *testing.T, j job) batchJob {
	script := j.dir + "/script"
	harness.Check(t, os.WriteFile(script, []byte(batchScript), 0o755))
	sbatch := []string{
		"sbatch", "--parsable", "--nodelist=n1", "--cpus-per-task=2", fmt.Sprintf("--mem=%dM", j.limit/size.MiB),
		"--chdir", j.dir, "--output=output", script,
	}
	id := strings.TrimSpace(harness.Succeed(t, guest.AsUser(append(sbatch, j.command...))).Stdout)
	cgroup := "/sys/fs/cgroup/system.slice/n1_slurmstepd.scope/job_" + id
	t.Cleanup(func() {
		harness.Succeed(t, []string{"scancel", id})
		harness.Eventually(t, "job "+id+" ends", func() bool { return !exists(cgroup) })
	})
	harness.Eventually(t, "job "+id+" starts", func() bool { return exists(cgroup + "/memory.peak") })
	return batchJob{j, id, cgroup}
}

// wait returns the job's output once its command has finished.
func (b batchJob) wait() string {
	b.t.Helper()
	var status []byte
	harness.Eventually(b.t, "the command of job "+b.id+" ends", func() bool {
		time.Sleep(50 * time.Millisecond)          // each look takes CPU time from the job
		status, _ = os.ReadFile(b.dir + "/status") // absent until then
		return len(status) > 0 || !exists(b.cgroup)
	})
	output := read(b.t, b.dir+"/output")
	code, err := strconv.Atoi(strings.TrimSpace(string(status)))
	if err != nil {
		b.t.Fatalf("the batch script was killed\n%s", output)
	}
	b.wantFinished(b.cgroup, code, output)
	return output
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
