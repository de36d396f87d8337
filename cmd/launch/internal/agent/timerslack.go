package agent

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

// oversubscribedSlack is the timer slack of ranks on a heavily oversubscribed node. Each time a Go process wakes, the
// runtime's sysmon thread sleeps about fifty times for 20 µs, and each of those wake-ups preempts a rank that has work.
// When ranks mostly sleep and share CPUs, that takes a quarter of the time. Slack lets the kernel merge the wake-ups.
const oversubscribedSlack = time.Millisecond

// setTimerSlack raises this thread's timer slack if the node is heavily oversubscribed. The ranks inherit it.
func setTimerSlack(ranks int) {
	if ranks > backoff.MaxRanksPerCPUToPoll*runtime.NumCPU() {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(oversubscribedSlack), 0, 0, 0) // a failure only makes the ranks slower
	}
}
