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
	migrate(withoutCurrent)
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
		if moved := y.move(math.MaxInt, func(all unix.CPUSet) unix.CPUSet { return all }); moved != allowed {
			t.Errorf("with MayMove %v, move gave %v", allowed, moved)
		}
	}
}

func TestAThreadMovesToTheAllowedCPUsWithTheFewestRanks(t *testing.T) {
	set := func(cpus ...int) (s unix.CPUSet) {
		for _, cpu := range cpus {
			s.Set(cpu)
		}
		return s
	}
	for name, c := range map[string]struct {
		ranksOn       []int
		allowed, want unix.CPUSet
	}{
		"the emptiest":            {[]int{5, 3, 1, 1}, set(0, 1, 2, 3), set(2, 3)},
		"only an allowed one":     {[]int{5, 3, 1, 1}, set(0, 1), set(1)},
		"one that no rank is on":  {[]int{2, 1}, set(0, 1, 70), set(70)},
		"none with just one less": {[]int{4, 3}, set(0, 1), set()},
		"none for a bound thread": {[]int{4, 0}, set(0), set()},
	} {
		if got := emptiest(c.allowed, c.ranksOn, 0); got != c.want {
			t.Errorf("%s: got %b", name, got[:2])
		}
	}
}
