package accounting

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// fakeCommand puts a script first in the PATH.
func fakeCommand(t *testing.T, name, script string) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestIdleJobOnV1IsTheOwners(t *testing.T) {
	f := newFakeProc(t, fakeProcess{pid: 10, name: "slurmstepd"})
	f.write("10/cgroup", "5:freezer:/slurm/uid_1234/job_7\n")
	if job := f.onlyJob(Node().OfUser(1234)); job.UID != 1234 || job.User == "root" {
		t.Errorf("the owner is %d, %s", job.UID, job.User)
	}
}

func TestSqueueIsNotRetriedRightAfterATimeout(t *testing.T) {
	ids := []string{"slurm:7", "slurm:7@n2", "slurm:8", "slurm:s5K1KKYAYG5D00"}
	var owners slurmOwners
	fakeCommand(t, "squeue", "exec sleep 1000")
	owners.query(ids)
	t.Setenv("SQUEUE_USERS", "other")
	fakeCommand(t, "squeue", `[ -n "$SQUEUE_USERS" ] || echo 7 1234`)
	if got := owners.query(ids); len(got) != 0 {
		t.Errorf("at once got %v", got)
	}
	owners.retry = time.Now()
	if got, want := owners.query(ids), map[string]int{"slurm:7": 1234, "slurm:7@n2": 1234, "slurm:8": 0}; !maps.Equal(got, want) {
		t.Errorf("later got %v, want %v", got, want)
	}
}

func TestDirectoryUsersHaveNamesExceptForASupervisor(t *testing.T) {
	fakeCommand(t, "getent", "echo ada:*:700001:1::/:")
	f := newFakeProc(t, fakeProcess{pid: 10}, fakeProcess{pid: 11, parent: 10, status: ofUID(700001)})
	for scope, want := range map[Scope]string{Tree(11): "ada", Descendants(10): "700001"} {
		if got := f.onlyJob(scope).User; got != want {
			t.Errorf("%+v: got %q, want %q", scope, got, want)
		}
	}
}
