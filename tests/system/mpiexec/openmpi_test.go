//go:build system

package mpiexec

import (
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestLaunchRefusesOpenMPI(t *testing.T) {
	// Python loads the library as it runs, so no file on the command line shows it.
	python := []string{"python3", "-c", `import ctypes
mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
mpi.MPI_Init(None, None)
print("ran")
mpi.MPI_Finalize()`}
	const refusal = `launch: rank 1 cannot start "python3": it uses Open MPI, so each rank would run as a job of one; ` +
		"use Open MPI's mpirun, or build it with MPICH\n"
	for name, c := range map[string]struct {
		ranks   int
		wrapper []string
		want    harness.Result
	}{
		"under a wrapper that hides failures": {
			2, []string{"sh", "-c", `[ $PMI_RANK = 0 ] || "$@"; :`, "sh"}, harness.Result{Code: 126, Stderr: refusal},
		},
		"in a job of one":          {1, nil, harness.Result{Stdout: "ran\n"}},
		"under a rank's mpirun":    {2, []string{"mpirun.openmpi", "--allow-run-as-root", "-n", "1"}, harness.Result{Stdout: "ran\nran\n"}},
		"as singletons on purpose": {2, []string{"env", "-u", "OMPI_MCA_mpi_show_mca_params"}, harness.Result{Stdout: "ran\nran\n"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Each rank has a directory for Open MPI's files, since two that create the same one can fail.
			ownDirectory := []string{"sh", "-c", `export TMPDIR=$(mktemp -d); exec "$@"`, "sh"}
			command := harness.Launch(t, c.ranks, slices.Concat(ownDirectory, c.wrapper, python))
			got := harness.Run(t, slices.Concat(offline, command), "TMPDIR="+t.TempDir())
			if got.Code != c.want.Code || got.Stdout != c.want.Stdout || !strings.HasSuffix(got.Stderr, c.want.Stderr) {
				t.Errorf("got  %+v\nwant %+v", got, c.want)
			}
		})
	}
}
