package guard

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// controller is a fake scontrol. It is needed because no Slurm that the tests can run changes a running job's memory.
type controller struct {
	t    *testing.T
	dir  string
	site Site
}

// newController puts a fake scontrol on the PATH. The fake prints the file "answer", fails if that file is missing, and
// waits while the file "slow" exists.
func newController(t *testing.T) controller {
	c := controller{t: t, dir: t.TempDir()}
	c.write("scontrol", "#!/bin/sh\ncd "+c.dir+"\necho \"$*\" >>asked\nwhile [ -e slow ]; do sleep 0.1; done\ncat answer\n")
	t.Setenv("PATH", c.dir+":"+os.Getenv("PATH"))
	return c
}

func (c controller) write(name, text string) {
	if err := os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o755); err != nil {
		c.t.Fatal(err)
	}
}

func (c controller) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(c.dir, name)) // empty until it is written
	return string(text)
}

func (c controller) allocate(mebibytes int) {
	c.write("answer", fmt.Sprintf("JobId=7 JobName=a\n     Nodes=n1 CPU_IDs=0 Mem=%d GRES=\n", mebibytes))
}

// guard starts a dry-run guard that logs to the file "log". It returns a function that feeds the guard one reading of
// jobs 7, 8 and so on.
func (c controller) guard() (read func(needsMiB ...int64)) {
	log, err := os.Create(filepath.Join(c.dir, "log"))
	if err != nil {
		c.t.Fatal(err)
	}
	s := newSlurmGuard(Guard{Policy: Policy{DryRun: true}, Site: c.site, Log: log})
	read = func(needsMiB ...int64) {
		report := &accounting.Report{}
		for i, need := range needsMiB {
			job := accounting.Job{ID: fmt.Sprintf("slurm:%d@n1", 7+i), Attributed: new(need * size.MiB), Complete: true}
			report.Jobs = append(report.Jobs, job)
		}
		s.distribute(sampler.Reading{Report: report})
	}
	c.t.Cleanup(func() { read() })
	go func() {
		for c.t.Context().Err() == nil {
			select {
			case <-s.sooner:
			case <-c.t.Context().Done():
			}
		}
	}()
	return read
}

func TestChangedAllocation(t *testing.T) {
	c := newController(t)
	synctest.Test(t, func(t *testing.T) {
		c.t = t
		read := c.guard()
		// pass feeds the guard one reading a second for a while, and returns what it logged meanwhile.
		pass := func(duration time.Duration, needMiB int64) string {
			before := len(c.read("log"))
			for range duration / time.Second {
				read(needMiB)
				time.Sleep(time.Second)
			}
			synctest.Wait()
			return c.read("log")[before:]
		}
		want := func(log, text string, stopped bool) {
			t.Helper()
			if !strings.Contains(log, text) || strings.Contains(log, "warning") != stopped || strings.Contains(log, "TERM") != stopped {
				t.Fatalf("want %q and stopped = %v in:\n%s", text, stopped, log)
			}
		}
		want(pass(time.Minute, 500), "not guarded", false)
		c.allocate(100)
		want(pass(time.Minute, 50), "allocation of 100 MiB", false)
		c.allocate(300)
		want(pass(5*time.Second, 200), "allocation of 300 MiB", false)

		c.write("asked", "")
		pass(time.Hour, 200)
		if count := strings.Count(c.read("asked"), "\n"); count > 16 {
			t.Errorf("%d queries in an hour", count)
		}
		c.allocate(250)
		want(pass(maxRefresh, 200), "allocation of 250 MiB", false)
		if err := os.Remove(filepath.Join(c.dir, "answer")); err != nil {
			t.Fatal(err)
		}
		want(pass(5*time.Second, 260), "keeping the allocation of 250 MiB", true)
	})
}

func TestSlowControllerDelaysNoOtherJob(t *testing.T) {
	c := newController(t)
	c.allocate(100)
	read := c.guard()
	await := func(file, text string, count int, needsMiB ...int64) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); strings.Count(c.read(file), text) < count; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("want %q %d times in:\n%s", text, count, c.read(file))
			}
			read(needsMiB...)
		}
	}
	await("log", "allocation of 100 MiB", 1, 50)
	c.write("asked", "")
	c.write("slow", "")
	needs := make([]int64, 20)
	await("asked", "\n", maxRequests, needs...)
	needs[0] = 200
	await("log", "would send TERM", 1, needs...)
	if asked := c.read("asked"); strings.Count(asked, "\n") != maxRequests+1 || !strings.Contains(asked, "job 7\n") {
		t.Errorf("want %d routine queries, and one about job 7:\n%s", maxRequests, asked)
	}
}

func TestAChargeThatCrossesTheAllocationTriggersAReading(t *testing.T) {
	root := t.TempDir()
	write := func(name, text string) {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	write("self/mountinfo", "30 20 0:26 / /cgroup rw - cgroup2 cgroup2 rw\n")
	hierarchy := &cgroup.Hierarchy{ProcRoot: root, MountPrefix: root}
	s := slurmGuard{jobs: map[string]*slurmJob{"slurm:7": {}}}
	s.jobs["slurm:7"].limit.Store(100 * size.MiB)
	for name, c := range map[string]struct {
		lastRead, charged, cache int64
		want                     bool
	}{
		"within":        {50, 90, 0, false},
		"over":          {50, 110, 0, true},
		"over by cache": {50, 300, 220, false},
		"known":         {105, 110, 0, false},
	} {
		write("cgroup/job/memory.current", fmt.Sprint(c.charged*size.MiB))
		write("cgroup/job/memory.stat", fmt.Sprintln("inactive_file", c.cache*size.MiB))
		job := accounting.Job{ID: "slurm:7", Attributed: new(c.lastRead * size.MiB), Cgroup: &accounting.Cgroup{Path: "/job"}}
		if got := s.anyHasCrossed(hierarchy, []accounting.Job{job}); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAllocationOfAnUnnamedNode(t *testing.T) {
	allocations := map[string]slurm.Allocation{"n1": {Bytes: 1}, "n2": {Bytes: 2}, "n3": {Bytes: 3}}
	for names, want := range map[string]int64{"host n2 n1": 2, "host": 3} {
		q := allocationQuery{nodes: func() []string { return strings.Fields(names) }}
		if got := q.localBytes(allocations); got != want {
			t.Errorf("as %s: got %d, want %d", names, got, want)
		}
	}
}

func TestNoSlurmIsAnError(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	err := Guard{Interval: time.Second, Log: t.Output()}.Slurm()
	if err == nil || !strings.Contains(err.Error(), exec.ErrNotFound.Error()) {
		t.Errorf("got %v", err)
	}
}
