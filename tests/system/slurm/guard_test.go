//go:build system

package slurm

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// startGuard runs shmtop guard --slurm as its systemd unit would. Under emulation a sample is so expensive that the
// guard takes samples up to a minute apart, so most checks start the guard after their job has exceeded its allocation.
func startGuard(t *testing.T) *harness.Process {
	t.Helper()
	guard := harness.Start(t, manual.Service(t, inRepository("."), "shmtop-guard.service"))
	t.Cleanup(func() { t.Log(guard.Stderr()) })
	return guard
}

func awaitLog(t *testing.T, guard *harness.Process, text string) {
	t.Helper()
	harness.Eventually(t, "the guard logs "+text, func() bool { return strings.Contains(guard.Stderr(), text) })
}

func testGuard(t *testing.T) {
	wantDiagnosis(t, "shmtop doctor", "; N times; not at all")
	// The sum of RSS of each node's three ranks is far over an allocation that one copy fits.
	fits := submit(t, `sbatch --nodes=2 --ntasks-per-node=3 --mem=176M --wrap "`+holding(tableBytes/size.MiB, "release")+`"`)
	fits.awaitOutput("holding", 6)

	// A user with a delegated cgroup creates a look-alike of that job's cgroup in it, with enough memory to put the job
	// over its allocation.
	const given = "/sys/fs/cgroup/given"
	harness.Check(t, os.Mkdir(given, 0o755))
	harness.Check(t, os.Chown(given, guest.UID, guest.UID))
	imitation := given + "/n1_slurmstepd.scope/job_" + fits.id
	shell(t, "mkdir -p "+imitation)
	harness.Start(t, append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, imitation + "/cgroup.procs"},
		guest.AsUser(harness.Program("hold", "96", "never"))...)).AwaitOutput("holding", 1)

	// Another job's owner claims a larger allocation in its name and environment.
	forged := "x\n     Nodes=n[1-2] CPU_IDs=0 Mem=1700 GRES=\n"
	overruns := submit(t, `sbatch --mem=64M --job-name='`+forged+`' --wrap "SLURM_MEM_PER_NODE=1700 `+
		strings.Replace(holding(96, "never"), "srun", "srun --mem=0", 1)+`"`)
	overruns.awaitOutput("holding", 1)
	guard := startGuard(t)
	overruns.wantEnd("FAILED")
	harness.WantText(t, guard.Stderr(), "over its limit of 64 MiB: memfd segment", "sending TERM",
		"slurm:"+fits.id+"@n1: guarding, with an allocation of 176 MiB", "slurm:"+fits.id+"@n2: guarding")
	harness.WantText(t, overruns.output(), "shmtop guard:")

	// The samples that stopped the first job also covered the second.
	write(t, "release", "")
	fits.wantEnd("COMPLETED")
	if strings.Count(guard.Stderr(), "warning") != 1 {
		t.Error("the job that fits was warned")
	}
}

// A file in /dev/shm counts for the job that wrote it, whoever holds it open.
func testGuardAndTmpfs(t *testing.T) {
	harness.Succeed(t, []string{"sh", "-c", "fallocate -l 128M /dev/shm/site; chmod 644 /dev/shm/site"})
	defer harness.Run(t, []string{"rm", "/dev/shm/site", "/dev/shm/closed"})
	reader := submit(t, `sbatch --mem=64M --wrap 'exec </dev/shm/site; head -c 4096 >/dev/null; `+taking(1, "read")+`'`)
	writer := submit(t, `sbatch --mem=64M --wrap 'fallocate -l 128M /dev/shm/closed; echo written; sleep 600'`)
	reader.awaitOutput("holding", 1)
	writer.awaitOutput("written", 1)
	guard := startGuard(t)
	writer.wantEnd("FAILED")
	harness.WantText(t, guard.Stderr(), "slurm:"+reader.id+"@n1: guarding", "tmpfs, in closed files, holds 12")
	write(t, "read", "")
	reader.wantEnd("COMPLETED")
	if strings.Count(guard.Stderr(), "warning") != 1 {
		t.Error("the reader was warned")
	}
}

// The last task of an array has the array's own number, which scontrol update takes for all the tasks.
func testGuardRecordsItsReason(t *testing.T) {
	write(t, "job.sh", `#!/bin/bash
exec >>slurm-$SLURM_ARRAY_JOB_ID.out 2>&1
[ $SLURM_ARRAY_TASK_ID = 5 ] || exec sleep 600
shmtop run --slurm-comment -- `+taking(96, "never")+` &
trap 'wait; echo checkpoint; exit 0' TERM
wait`)
	array := submit(t, "sbatch --array=4-5 --mem=64M --comment=mine job.sh")
	spared, stopped := job{t, array.id + "_4"}, job{t, array.id + "_5"}
	array.awaitOutput("holding", 1)
	guard := startGuard(t)
	stopped.wantEnd("COMPLETED")
	harness.WantText(t, array.output(), "checkpoint")
	harness.WantText(t, guard.Stderr(), "sending TERM")
	const reason = "[shmtop-guard stopped: needs "
	harness.WantText(t, stopped.field("%k"), "mine [", reason, "over its allocation of 64 MiB]", "[shmtop peak=")
	harness.WantText(t, harness.Succeed(t, []string{"scontrol", "show", "job", stopped.id}).Stdout, "AdminComment="+reason)
	if record := harness.Succeed(t, []string{"scontrol", "show", "job", spared.id}).Stdout; strings.Contains(record, "shmtop-guard") {
		t.Errorf("the other task's record has changed:\n%s", record)
	}

	// Every --job takes the id that squeue prints.
	number := spared.field("%A")
	harness.WantText(t, shell(t, "shmtop --json --job "+spared.id).Stdout, `"slurm:`+number+`"`)
	harness.WantText(t, harness.Succeed(t, []string{"shmtop", "limit", "--dry-run", "--job", "slurm:" + spared.id, "1G"}).Stdout, "/job_"+number+"/")
	one := harness.Start(t, []string{"shmtop", "guard", "--limit", "1G", "--job", spared.id})
	awaitLog(t, one, "slurm:"+number+": guarding")
	harness.Succeed(t, []string{"scancel", spared.id})
}

func testGuardWithoutController(t *testing.T) {
	j := submit(t, `sbatch --mem=64M --wrap "echo waiting; until [ -e grow ]; do sleep 1; done; `+
		`trap 'echo stopped; exit 1' TERM; `+taking(96, "never")+` & wait"`)
	j.awaitOutput("waiting", 1)
	controller, err := strconv.Atoi(strings.TrimSpace(read(t, "/run/slurm/slurmctld.pid")))
	harness.Check(t, err)
	signal := func(s syscall.Signal) { harness.Check(t, syscall.Kill(controller, s)) }
	defer signal(syscall.SIGCONT)

	signal(syscall.SIGSTOP)
	guard := startGuard(t)
	awaitLog(t, guard, "guarding every job")
	signal(syscall.SIGCONT)
	awaitLog(t, guard, "allocation of 64 MiB")

	signal(syscall.SIGSTOP)
	write(t, "grow", "")
	j.awaitOutput("stopped", 1)
	harness.WantText(t, guard.Stderr(), "keeping the allocation of 64 MiB", "sending TERM")
}

// The job has twice as much on its other node, so the guard must know which node it is on.
func testGuardOnDynamicNode(t *testing.T) {
	// Slurm takes the guest's own host name for n1.
	node := harness.Start(t, []string{"unshare", "--uts", "sh", "-ec", `hostname cloud; echo 127.0.0.1 cloud >>/etc/hosts
		mkdir /run/slurm/d1; exec /usr/sbin/slurmd -D -Z -N d1 --conf "CPUs=1 RealMemory=1000"`})
	t.Cleanup(func() { t.Log(node.Stderr()) })
	awaitIdleNodes(t, 3)
	j := submit(t, `sbatch -w d1,n1 -n3 --mem-per-cpu=64M --wrap "srun -N1 -n1 -w d1 `+taking(96, "never")+`"`)
	j.awaitOutput("holding", 1)
	guard := startGuard(t)
	j.wantEnd("FAILED")
	harness.WantText(t, guard.Stderr(), "@d1: guarding, with an allocation of 64 MiB", "@n1: guarding, with an allocation of 128 MiB", "sending TERM")
	awaitIdleNodes(t, 3)
	harness.Succeed(t, []string{"scontrol", "delete", "NodeName=d1"})
}
