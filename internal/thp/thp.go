// Package thp reads the setting of transparent huge pages (THP), and disables them for the small programs that run inside a
// job's memory limit. With THP set to "always", they add some 5 MiB to a Go program before main begins.
package thp

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// restartedVariable tells a program that it has started itself again without huge pages.
const restartedVariable = "ONECOPY_WITHOUT_THP"

// AreAutomatic reports whether this process gets huge pages without asking for them.
func AreAutomatic() bool { return hasMode("[always]") }

// AreOnRequest reports whether this process gets huge pages only where it asks for them.
func AreOnRequest() bool { return hasMode("[madvise]") }

func hasMode(chosen string) bool {
	mode, _ := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled") // absent where there are none
	disabled, err := unix.PrctlRetInt(unix.PR_GET_THP_DISABLE, 0, 0, 0, 0)
	return strings.Contains(string(mode), chosen) && err == nil && disabled == 0
}

// Disable turns huge pages off for this process and for the processes that it starts. Call it only after AreAutomatic
// or Restarted has reported true, which shows that the kernel has the setting.
func Disable() { _ = unix.Prctl(unix.PR_SET_THP_DISABLE, 1, 0, 0, 0) }

// Allow undoes Disable.
func Allow() { _ = unix.Prctl(unix.PR_SET_THP_DISABLE, 0, 0, 0, 0) }

// Restart executes this program again with huge pages disabled. It must be called before any input is read. It returns
// only if the program's file cannot be executed, and has then changed nothing.
func Restart() {
	self, err := os.Executable()
	if err != nil {
		return
	}
	Disable()
	_ = unix.Exec(self, os.Args, append(os.Environ(), restartedVariable+"=1")) // it returns only with an error
	Allow()
}

// Restarted reports, once, whether Restart has started this process.
func Restarted() bool {
	restarted := os.Getenv(restartedVariable) != ""
	_ = os.Unsetenv(restartedVariable) // cannot fail on Linux
	return restarted
}
