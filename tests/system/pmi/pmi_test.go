//go:build system

// Package pmi tests our PMI-1 client under Hydra and Slurm, and our server with MPICH programs.
package pmi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/smoketest"
)

func TestMain(m *testing.M) {
	programs := smoketest.Programs()
	programs["ring"] = ring
	harness.Main(m, programs)
}

// ring passes a value of many lines to the next rank. With an argument, rank 1 aborts instead.
func ring(args []string) error {
	ctx := context.Background()
	c, err := pmi.FromEnv()
	if c == nil {
		return errors.Join(errors.New("no launcher"), err)
	}
	if len(args) > 0 && c.Rank == 1 {
		c.Abort(5, "on purpose")
		return errors.New("aborted")
	}
	value := func(rank int) []byte { return bytes.Repeat([]byte{byte(rank), ' ', '=', '\n', 0xff}, 1000) }
	if err := errors.Join(c.Put(ctx, fmt.Sprint("k", c.Rank), value(c.Rank)), c.Barrier(ctx)); err != nil {
		return err
	}
	next := (c.Rank + 1) % c.Size
	got, err := c.Get(ctx, fmt.Sprint("k", next))
	_, errAbsent := c.Get(ctx, "absent")
	fmt.Println(c.Size, bytes.Equal(got, value(next)), errors.Is(errAbsent, pmi.ErrNotFound))
	return errors.Join(err, c.Barrier(ctx), c.Finalize(ctx))
}

// checkClient runs ring under a launcher that starts 4 ranks.
func checkClient(t *testing.T, launcher ...string) {
	t.Helper()
	if got := harness.Succeed(t, append(launcher, harness.Program("ring")...)); got.Stdout != strings.Repeat("4 true true\n", 4) {
		t.Errorf("%+v", got)
	}
	if got := harness.Run(t, append(launcher, harness.Program("ring", "abort")...)); got.Code == 0 {
		t.Errorf("an abort looks like success: %+v", got)
	}
}

func TestClientUnderHydra(t *testing.T) {
	checkClient(t, "mpiexec.mpich", "-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", "127.0.0.1", "-n", "4")
}

func TestUnderSlurm(t *testing.T) {
	if !guest.Enter(t, guest.Options{Slurm: true, AsUser: true, Commands: []string{"cmd/launch"}}) {
		return
	}
	t.Run("client on two nodes", func(t *testing.T) { checkClient(t, "srun", "--mpi=pmi2", "-N2", "-n4") })
	t.Run("launch inside a step", func(t *testing.T) {
		checkClient(t, append([]string{"srun", "--mpi=pmi2", "-n1"}, harness.Launch(t, 4, nil)...)...)
	})
	t.Run("plain srun", func(t *testing.T) { checkStep(t, "none") })
	t.Run("srun with PMI", func(t *testing.T) { checkStep(t, "pmi2") })
	t.Run("a wrapper under cray_shasta", checkWrapperUnderCrayPlugin)
	t.Run("batch script", checkBatchScript)
	t.Run("launch in an allocation", checkLaunchInAllocation)
}

func TestMPICHRanksLeadSessionsEvenIfTheyOutnumberTheCPUs(t *testing.T) {
	program, ranks := filepath.Join(t.TempDir(), "leader"), runtime.NumCPU()+1
	harness.Succeed(t, []string{"mpicc.mpich", "-o", program, "testdata/leader.c"})
	if got := harness.Succeed(t, harness.Launch(t, ranks, []string{program})); got.Stdout != strings.Repeat("leader\n", ranks) {
		t.Errorf("%+v", got)
	}
}

func TestLaunchRunsMPICH(t *testing.T) {
	program := filepath.Join(t.TempDir(), "sum")
	harness.Succeed(t, []string{"mpicc.mpich", "-o", program, "testdata/sum.c"})
	const noNetwork = "UCX_TLS=self,sm"
	got := harness.Succeed(t, harness.Launch(t, 4, []string{program}), noNetwork)
	if got.Stdout != strings.Repeat("sum 6, 4 on this node\n", 4) {
		t.Errorf("%+v", got)
	}
	got = harness.Run(t, harness.Launch(t, 4, []string{program, "7"}), noNetwork)
	if got.Code != 7 || !strings.Contains(got.Stderr, "launch: rank 1 aborted") {
		t.Errorf("%+v", got)
	}
}
