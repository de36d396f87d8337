package agent

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
)

// Each time that a Go process wakes, its runtime's monitor thread takes some fifty naps of 20 µs, and every one ends
// by interrupting a rank that has work. Where ranks mostly sleep and take turns, that is a quarter of the time.
const crowdedSlack = time.Millisecond

// slackenTimers lets the timers of the ranks that this thread starts be a little late, if they are a crowd.
func slackenTimers(ranks int) {
	if ranks > cpu.Crowd*runtime.NumCPU() {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(crowdedSlack), 0, 0, 0) // they are only slower without
	}
}
