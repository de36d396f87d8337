package sampler

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
)

func TestSamplingUsesAtMostTwoPercentOfACPU(t *testing.T) {
	s := Sampler{Collector: &accounting.Collector{}, Scope: accounting.Tree(os.Getpid())}
	reading := s.Read()
	if reading.Err != nil || reading.Cost <= 0 || reading.Interval < 50*reading.Cost {
		t.Errorf("a sample that cost %v is followed by another after %v (%v)", reading.Cost, reading.Interval, reading.Err)
	}
}

func TestPollFindsANewChildWithoutASample(t *testing.T) {
	poller := NewPoller(os.Getpid())
	// On a busy machine, newer pids can push a child out of the few that a poll checks, so there are several attempts.
	for range 20 {
		child := exec.Command("sleep", "60")
		if err := child.Start(); err != nil {
			t.Fatal(err)
		}
		poll := poller.Read()
		_ = child.Process.Kill()
		_ = child.Wait()
		if slices.ContainsFunc(poll.Processes, func(p peak.Process) bool { return p.PID == child.Process.Pid }) {
			return
		}
	}
	t.Error("no poll found a child that had just started")
}
