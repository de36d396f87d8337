//go:build system

package memory

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func (j job) value(file string) int64 {
	value, err := j.Value(file)
	harness.Check(j.t, err)
	return value
}

// wantRefused runs a shmtop limit that must fail for a reason, and change nothing.
func (j job) wantRefused(command []string, reason string) {
	j.t.Helper()
	before := j.Limit()
	if result := harness.Run(j.t, command); result.Code != 1 || !strings.Contains(result.Stderr, reason) || j.Limit() != before {
		j.t.Errorf("want a refusal with %q, got %+v and a limit of %d", reason, result, j.Limit())
	}
}

func testLimit(t *testing.T, version cgroup.Version) {
	j := newJob(t, version)
	limit := func(args ...string) []string { return shmtop(t, append([]string{"limit"}, args...)...) }
	pid := fmt.Sprint(j.start(hold("open-memfd", "32")).Pid)
	j.wantRefused(limit("--cgroup", j.Path, "30M"), "would kill or stall the job")
	j.wantRefused(guest.AsUser(limit("--cgroup", j.Path)), "which belongs to root")

	// As Slurm sets them: the second limit repeats the first, and the child repeats both.
	second := j.pick("memory.memsw.limit_in_bytes", "memory.high")
	files := []string{j.LimitFile(), second, "task/" + j.LimitFile(), "task/" + second}
	for _, file := range files {
		j.set(file, "100M")
	}
	for _, mebibytes := range []int64{200, 48} {
		t.Log(harness.Succeed(t, limit("--job", "cgroup:"+j.Path, fmt.Sprint(mebibytes, "M"))).Stdout)
		for _, file := range files {
			if got := j.value(file); got != mebibytes*size.MiB {
				t.Errorf("%s is %d, want %d MiB", file, got, mebibytes)
			}
		}
	}
	j.set(second, "64M")
	j.wantRefused(limit("--cgroup", j.Path, "80M"), second)

	harness.Succeed(t, limit("--pid", pid, "40M"))
	if got := j.value(files[2]); got != 40*size.MiB {
		t.Errorf("the process's own cgroup has a limit of %d", got)
	}
	j.start(hold("heap", "1"))
	j.wantRefused(limit("--pid", pid), "has no memory cgroup to itself")
	if kills := measure(t, shmtop(t, "--json", "--cgroup", j.Path)).Cgroup.OOMKills; *kills != 0 {
		t.Errorf("%d processes were killed", *kills)
	}
}

func testLimitRecipes(t *testing.T, version cgroup.Version) {
	j := newJob(t, version)
	t.Run("from a running job", func(t *testing.T) {
		j := j
		j.t = t
		j.start(hold("mapped-memfd", "64"))
		t.Log(runRecipe(t, ".", "--dry-run", "group="+j.Path))
		// The margin is 25%, and the program's code is some 2 MiB.
		if got := j.Limit(); got < 80*size.MiB || got > 86*size.MiB {
			t.Errorf("the limit is %s", size.Format(got))
		}
	})

	j = newJob(t, version)
	dir := t.TempDir()
	harness.Check(t, os.WriteFile(dir+"/program", []byte("#!/bin/sh\nsleep 1 | onecopy-hold heap 48"), 0o755))
	t.Log(runRecipe(t, dir, "--from", "group="+j.Path))
	if result := harness.Run(t, j.inside(hold("heap", "48"))); result.Code != 0 {
		t.Errorf("the measured program does not fit: %+v", result)
	}
	if result := harness.Run(t, j.inside(hold("heap", "128"))); result.Code != 137 {
		t.Errorf("a larger one was not stopped: %+v", result)
	}
}
