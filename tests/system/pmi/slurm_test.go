//go:build system

package pmi

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/smoketest"
)

// onSeparateNodes wraps a command in a script that first runs some lines of shell.
// The script sets the node label, because the guest's two Slurm nodes could otherwise share memory.
func onSeparateNodes(lines string, command []string) []string {
	return append([]string{"sh", "-c", "export " + jobenv.Node + "=$SLURMD_NODENAME\n" + lines + "\n" + `exec "$@"`, "sh"}, command...)
}

func checkStep(t *testing.T, mpi string) {
	srun := []string{"srun", "--mpi=" + mpi, "-N2", "--ntasks-per-node=2"}
	got := harness.Succeed(t, slices.Concat(srun, onSeparateNodes("", harness.Program("census"))))
	if got.Stdout != strings.Repeat(smoketest.Census(4, 2), 4) {
		t.Errorf("%+v", got)
	}
	got = harness.Run(t, slices.Concat(srun, onSeparateNodes("", harness.Program("abort", "3"))))
	if got.Code == 0 {
		t.Errorf("an abort looks like success: %+v", got)
	}
	got = harness.Run(t, slices.Concat(srun, onSeparateNodes("[ $SLURM_PROCID = 2 ] && exit 3", harness.Program("census"))), jobenv.JoinTimeout+"=1s")
	if got.Code == 0 || !strings.Contains(got.Stderr, "within 1s") {
		t.Errorf("with a rank that never joins: %+v", got)
	}
	if left, _ := filepath.Glob(os.Getenv("HOME") + "/.cache/onecopy/rendezvous/*"); left != nil {
		t.Errorf("left behind: %q", left)
	}
}

// checkBatchScript submits with the variables of a step, as a task that submits further jobs does.
func checkBatchScript(t *testing.T) {
	output := filepath.Join(t.TempDir(), "output")
	census := strings.Join(harness.Program("census"), " ")
	harness.Succeed(t, []string{"sbatch", "-N2", "-n4", "-o", output, "--wrap", census + "; echo end"},
		"SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=4", jobenv.JoinTimeout+"=1s")
	var got []byte
	harness.Eventually(t, "the script ends", func() bool {
		got, _ = os.ReadFile(output)
		return strings.HasSuffix(string(got), "end\n")
	})
	if string(got) != smoketest.Census(1, 1)+"end\n" {
		t.Errorf("%s", got)
	}
}

func checkLaunchInAllocation(t *testing.T) {
	launch := harness.Launch(t, 4, onSeparateNodes("", harness.Program("census")))
	got := harness.Succeed(t, append([]string{"salloc", "-N2", "--ntasks-per-node=2"}, launch...))
	if got.Stdout != strings.Repeat(smoketest.Census(4, 2), 4) {
		t.Errorf("%+v", got)
	}
}

// checkWrapperUnderCrayPlugin runs ranks that are not Slurm's tasks themselves, and that have PMI_RANK but no PMI_FD.
func checkWrapperUnderCrayPlugin(t *testing.T) {
	wrapped := []string{"srun", "--mpi=cray_shasta", "-N1", "-n3", "sh", "-c", `"$@"; exit $?`, "sh"}
	if got := harness.Succeed(t, append(wrapped, harness.Program("census")...)); got.Stdout != strings.Repeat(smoketest.Census(3, 3), 3) {
		t.Errorf("%+v", got)
	}
}
