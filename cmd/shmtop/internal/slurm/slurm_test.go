package slurm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o755)); err != nil {
		t.Fatal(err)
	}
}

// fakeCommand puts a script on the PATH in place of one of Slurm's commands.
func fakeCommand(t *testing.T, name, script string) {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, name), "#!/bin/sh\n"+script+"\n")
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestOutputWhileAnotherGoroutineReaps(t *testing.T) {
	fakeCommand(t, "scontrol", `echo answer; [ -z "$2" ] || echo "$2" >&2; exit $1`)
	reaped := make(chan struct{})
	t.Cleanup(func() { <-reaped })
	go func() {
		defer close(reaped)
		for t.Context().Err() == nil {
			_, _ = syscall.Wait4(-1, nil, 0, nil) // fails while there is no child
		}
	}()
	for range 20 {
		if text, err := Output(t.Context(), "scontrol", "0", "a warning"); text != "answer\n" || err != nil {
			t.Fatalf("a success gave %q, %v", text, err)
		}
		for complaint, want := range map[string]string{"": "scontrol: exit status 3", "denied": "scontrol: denied"} {
			if _, err := Output(t.Context(), "scontrol", "3", complaint); err == nil || err.Error() != want {
				t.Fatalf("a failure gave %v, want %s", err, want)
			}
		}
	}
}

func TestAbandonedCommandIsKilled(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	fakeCommand(t, "squeue", "sleep 300 >"+fifo)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error)
	go func() { failed <- Annotate(ctx, "7", "note") }()
	held, err := os.Open(fifo) // returns once the fake command runs
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	cancel()
	if err := <-failed; err == nil || !strings.Contains(err.Error(), "canceled") {
		t.Errorf("got %v", err)
	}
	_ = held.SetReadDeadline(time.Now().Add(time.Minute)) // a FIFO takes one
	if _, err := held.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Error("the command's child still runs")
	}
}

func TestLacksMemoryCgroups(t *testing.T) {
	for text, want := range map[config][2]bool{
		"ProctrackType = proctrack/linuxproc\nConstrainRAMSpace = yes\n": {true, true},
		"ProctrackType = proctrack/cgroup\n":                             {true, false},
		"TaskPlugin = task/cgroup\nConstrainRAMSpace = no\n":             {true, false},
		"TaskPlugin = affinity,cgroup\nConstrainRAMSpace = yes\n":        {false, false},
		"TaskPlugin = task/cgroup\n":                                     {false, false},
		"JobAcctGatherType = jobacct_gather/cgroup\n":                    {false, false},
	} {
		if got := [2]bool{text.lacksMemoryCgroups(cgroup.V1), text.lacksMemoryCgroups(cgroup.V2)}; got != want {
			t.Errorf("%q: got %v for v1 and v2", text, got)
		}
	}
}

func TestKillsOn(t *testing.T) {
	for _, c := range []struct {
		gatherer, parameters string
		want                 KillPolicy
	}{
		{"linux", "OverMemoryKill", KillsOnRSS},
		{"linux", "usepss,overmemorykill", KillsOnPSS},
		{"linux", "NoShared,OverMemoryKill", KillsOnCharge},
		{"linux", "NoOverMemoryKill", KillsOnCharge},
		{"linux", "(null)", KillsOnCharge},
		{"cgroup", "OverMemoryKill", KillsOnCharge},
	} {
		text := config("JobAcctGatherType       = jobacct_gather/" + c.gatherer + "\nJobAcctGatherParams     = " + c.parameters + "\n")
		if got := text.killsOn(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
