//go:build system

// Package mpiexec compares launch with MPICH's mpiexec and Open MPI's mpirun, and runs the library under both.
package mpiexec

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/smoketest"
)

func TestMain(m *testing.M) { harness.Main(m, smoketest.Programs()) }

// offline gives a launcher a network of its own, since Hydra and Open MPI listen on every interface.
var offline = []string{"unshare", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh"}

func TestUnderOtherLaunchers(t *testing.T) {
	for name, launcher := range map[string][]string{
		"MPICH":    {"mpiexec.mpich", "-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1", "-n", "4"},
		"Open MPI": {"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "4"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			run := func(timeout string, program ...string) harness.Result {
				return harness.Run(t, slices.Concat(offline, launcher, program), jobenv.RendezvousDir+"="+dir, jobenv.JoinTimeout+"="+timeout)
			}
			if got := run("1m", harness.Program("census")...); got.Code != 0 || got.Stdout != strings.Repeat(smoketest.Census(4, 4), 4) {
				t.Errorf("%+v", got)
			}
			if got := run("1m", harness.Program("abort", "2")...); got.Code == 0 {
				t.Errorf("an abort looks like success: %+v", got)
			}
			if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
				t.Errorf("left behind: %v, %v", left, err)
			}
			failing := []string{"sh", "-c", `[ "$PMI_RANK$OMPI_COMM_WORLD_RANK" = 1 ] && exit 3; exec "$@"`, "sh"}
			if got := run("1s", append(failing, harness.Program("census")...)...); got.Code == 0 {
				t.Errorf("a rank that never joins looks like success: %+v", got)
			}
		})
	}
}
