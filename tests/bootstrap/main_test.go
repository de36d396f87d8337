// Package bootstrap tests the file bootstrap and launcher detection. It starts ranks as srun and mpirun do,
// with nothing but a few environment variables.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/smoketest"
)

func TestMain(m *testing.M) {
	programs := smoketest.Programs()
	programs["fail-slowly"] = failSlowly
	harness.Main(m, programs)
}

// failSlowly makes rank 1 fail. The rank sleeps briefly after it has closed a communicator, and for long after Run has returned.
func failSlowly([]string) error {
	cause := errors.New("the real cause")
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		c, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		if world.Rank() == 0 {
			return c.Barrier(ctx)
		}
		defer time.Sleep(300 * time.Millisecond)
		defer c.Close()
		return cause
	})
	if errors.Is(err, cause) {
		time.Sleep(harness.Timeout)
	}
	return err
}

// job is the ranks of one imitated job step.
type job struct {
	t    *testing.T
	dir  string
	size int
	env  func(rank int) []string
}

// step imitates srun. Its nodes are all on this machine, and reach each other through loopback.
func step(t *testing.T, size, nodes int) *job {
	return &job{t, filepath.Join(t.TempDir(), "meet"), size, func(rank int) []string {
		return []string{
			"SLURM_JOB_ID=7", "SLURM_STEP_ID=0", fmt.Sprint("SLURM_PROCID=", rank), fmt.Sprint("SLURM_STEP_NUM_TASKS=", size),
			fmt.Sprint("SLURM_STEP_NUM_NODES=", nodes), fmt.Sprint(jobenv.Node, "=", rank*nodes/size), jobenv.Interface + "=lo",
		}
	}}
}

func (j *job) start(rank int, program []string, env ...string) *harness.Process {
	return harness.Start(j.t, program, slices.Concat(j.env(rank), []string{jobenv.RendezvousDir + "=" + j.dir}, env)...)
}

func (j *job) startAll(program []string, env ...string) []*harness.Process {
	var all []*harness.Process
	for rank := range j.size {
		all = append(all, j.start(rank, program, env...))
	}
	return all
}

func (j *job) files() []string {
	files, _ := filepath.Glob(filepath.Join(j.dir, "*"))
	return files
}

// awaitFile returns the path of the address file, once rank 0 has given the file its final name.
func (j *job) awaitFile() (path string) {
	harness.Eventually(j.t, "rank 0 leaves its address", func() bool {
		files := j.files()
		if len(files) == 1 && len(filepath.Ext(files[0])) == len(".0-0123456789abcdef") {
			path = files[0]
		}
		return path != ""
	})
	return path
}

// succeed checks that the ranks have formed one job, and left nothing behind.
func (j *job) succeed(perNode int, all ...*harness.Process) {
	j.t.Helper()
	for _, p := range all {
		if got := p.Wait(); got.Code != 0 || got.Stdout != smoketest.Census(j.size, perNode) {
			j.t.Errorf("%+v", got)
		}
	}
	if left := j.files(); left != nil {
		j.t.Errorf("left behind: %q", left)
	}
}

func fails(t *testing.T, p *harness.Process, wanted ...string) {
	t.Helper()
	got := p.Wait()
	for _, want := range wanted {
		if got.Code != 1 || got.Stdout != "" || !strings.Contains(got.Stderr, want) {
			t.Errorf("want a failure with %q: %+v", want, got)
		}
	}
}

// hasTCPSocket reports whether a process listens or is connected over TCP.
func hasTCPSocket(t *testing.T, pid int) bool {
	t.Helper()
	v4, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		t.Fatal(err)
	}
	v6, _ := os.ReadFile("/proc/net/tcp6")
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for line := range strings.Lines(string(v4) + string(v6)) {
		socket := "socket:[" + strings.Fields(line)[9] + "]"
		if slices.ContainsFunc(descriptors, func(fd string) bool { target, _ := os.Readlink(fd); return target == socket }) {
			return true
		}
	}
	return false
}
