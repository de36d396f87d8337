package watch

import (
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// restartedVariable tells this program that it has started itself again without huge pages.
const restartedVariable = "SHMTOP_WITHOUT_THP"

// Footprint is true if this process has turned its transparent huge pages off.
type Footprint bool

// ShrinkFootprint keeps this process small, since it is charged to the job that it measures. Where the kernel gives
// huge pages unasked, they have trebled our few MiB before main begins, so it starts this program again without them.
// It must be called before any input is read.
func ShrinkFootprint() Footprint {
	debug.SetGCPercent(40)
	if os.Getenv(restartedVariable) != "" {
		_ = os.Unsetenv(restartedVariable) // fails for no name
		return true
	}
	mode, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled") // absent where there are none
	disabled, _ := unix.PrctlRetInt(unix.PR_GET_THP_DISABLE, 0, 0, 0, 0)
	self, err := os.Executable()
	if err != nil || disabled != 0 || !strings.Contains(string(mode), "[always]") || disableHugePages(1) != nil {
		return false
	}
	_ = unix.Exec(self, os.Args, append(os.Environ(), restartedVariable+"=1")) // we go on as we are if the file has gone
	return true
}

func disableHugePages(flag uintptr) error { return unix.Prctl(unix.PR_SET_THP_DISABLE, flag, 0, 0, 0) }

// Without starts a program with the setting that we began with, since it would inherit ours.
func (f Footprint) Without(start func() error) error {
	if f {
		_ = disableHugePages(0) // it has worked before
		defer func() { _ = disableHugePages(1) }()
	}
	return start()
}
