package cpu

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMovingKeepsTheAffinity(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		t.Fatal(err)
	}
	moveElsewhere()
	if err := unix.SchedGetaffinity(0, &after); err != nil || after != before || !after.IsSet(current()) {
		t.Errorf("the affinity went from %v to %v: %v", before, after, err)
	}
}

func TestThisThreadCountsAsRunning(t *testing.T) {
	if running := threadsRunning(); running < 1 {
		t.Errorf("%d threads are running", running)
	}
}
