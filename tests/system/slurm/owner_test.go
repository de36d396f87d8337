//go:build system

package slurm

import (
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestAnIdleAllocationIsItsOwners(t *testing.T) {
	if !guest.Enter(t, guest.Options{Commands: []string{"cmd/shmtop"}, SlurmConf: []string{"PrologFlags=Contain", "MessageTimeout=60"}}) {
		return
	}
	shmtop := harness.Binary(t, "cmd/shmtop")
	jobsOf := func(user string, env ...string) string {
		return harness.Succeed(t, []string{shmtop, "--user", user, "--cgroup-only"}, env...).Stdout
	}
	shell(t, "salloc --no-shell --mem=100M")
	const withoutSqueue = "PATH=/nonexistent"
	harness.Eventually(t, "the job's cgroups name the user", func() bool {
		return strings.Contains(jobsOf(guest.User, withoutSqueue), "slurm:1 ")
	})

	// Newer versions of Slurm leave every cgroup to root.
	harness.Succeed(t, []string{"chown", "-R", "root", "/sys/fs/cgroup/system.slice"})
	harness.WantText(t, jobsOf("root", withoutSqueue), "slurm:1 ")
	harness.Eventually(t, "squeue names the user in time", func() bool { return strings.Contains(jobsOf(guest.User), "slurm:1 ") })

	harness.Succeed(t, []string{"scontrol", "shutdown", "slurmctld"})
	harness.Eventually(t, "a scan does without the controller", func() bool { return strings.Contains(jobsOf("root"), "slurm:1 ") })
}
