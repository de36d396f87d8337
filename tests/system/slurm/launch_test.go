//go:build system

package slurm

import (
	"slices"
	"strings"
	"testing"
)

// srunOptions are variables that srun takes as options, each of which would break an agent's step.
const srunOptions = "SRUN_OUTPUT=out SRUN_INPUT=none SRUN_ERROR=err SLURM_DEBUG=1 SLURM_LABELIO=1 SLURM_STDOUTMODE=out " +
	"SLURM_SRUN_MULTI=1 SLURM_GRES=none SLURM_STEP_GRES=none SLURM_MEM_BIND=wrong SLURM_THREADS_PER_CORE=9 SRUN_CPUS_PER_TASK=99"

// wantRanks runs launch in a job. Each rank prints its number, its node, its GPUs and SRUN_OUTPUT.
func wantRanks(t *testing.T, options string, want ...string) {
	t.Helper()
	write(t, "job.sh", "#!/bin/sh\n"+srunOptions+
		` launch sh -c 'echo $PMI_RANK $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $SRUN_OUTPUT'; echo status $?`)
	j := submit(t, "sbatch "+options+" job.sh")
	j.awaitOutput("status", 1)
	got := slices.Sorted(strings.SplitSeq(strings.TrimSpace(j.output()), "\n"))
	want = append(want, "status 0")
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func testLaunchWithGPUsForTheJob(t *testing.T) {
	wantRanks(t, "-N2 --gpus=8", "0 n1 0,1,2,3 out", "1 n2 0,1,2,3 out")
}

func testLaunchWithGPUsForEachTask(t *testing.T) {
	wantRanks(t, "-N2 --ntasks-per-node=2 --gpus-per-task=1", "0 n1 0 out", "1 n1 1 out", "2 n2 0 out", "3 n2 1 out")
}

func testLaunchInHeterogeneousJob(t *testing.T) {
	wantRanks(t, "-w n1 -n1 : -w n2 -n2 --gpus-per-task=2", "0 n1 out", "1 n2 0,1 out", "2 n2 2,3 out")
}
