package agent

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// oversubscribedSlack is the timer slack of ranks on an oversubscribed node. Each time a Go process wakes, the
// runtime's sysmon thread sleeps about fifty times for 20 µs, and each of those wake-ups preempts a rank that has work.
// That doubles the time of the first milliseconds of messages after a pause. Slack lets the kernel merge the wake-ups.
const oversubscribedSlack = time.Millisecond

// setTimerSlack raises this thread's timer slack if the machine has more ranks than CPUs. The ranks inherit it.
func setTimerSlack(ranks int) {
	if ranks > runtime.NumCPU() {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(oversubscribedSlack), 0, 0, 0) // a failure only makes the ranks slower
	}
}
