package cpu

import (
	"math"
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
	migrate()
	if err := unix.SchedGetaffinity(0, &after); err != nil || after != before || !after.IsSet(current()) {
		t.Errorf("the affinity went from %v to %v: %v", before, after, err)
	}
}

func TestThisThreadCountsAsRunning(t *testing.T) {
	if running := threadsRunning(); running < 1 {
		t.Errorf("%d threads are running", running)
	}
}

func TestAThreadIsMovedOnlyIfThatIsAllowed(t *testing.T) {
	for _, allowed := range []bool{false, true} {
		y := Yielder{MayMove: allowed}
		if moved := y.Move(math.MaxInt); moved != allowed {
			t.Errorf("with MayMove %v, Move gave %v", allowed, moved)
		}
	}
}
