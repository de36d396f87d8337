package agent

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/proctree"
)

// killTimeout bounds the wait for processes that survive SIGKILL, because they belong to another user or are stuck in
// the kernel.
const killTimeout = 30 * time.Second

// descendants lists the processes below this one. This process is a subreaper, so the list includes orphans.
func descendants() []*procfs.ProcStat { return proctree.Descendants(os.Getpid()) }

// signalDescendants sends a signal to every process of the job, once.
func signalDescendants(signal syscall.Signal) {
	// Signalling a process group also reaches a child that is being forked, so groups are preferred. But the agent's
	// own group includes the agent, which must not get SIGKILL or SIGSTOP.
	byGroup := signal != unix.SIGKILL && signal != unix.SIGSTOP
	group := unix.Getpgrp()
	if byGroup {
		_ = unix.Kill(-group, signal)
	}
	session, _ := unix.Getsid(0) // getsid cannot fail for the calling process
	signalled := map[int]bool{group: byGroup}
	for _, process := range descendants() {
		switch {
		case signalled[process.PGRP]:
		case process.Session != session && process.PGRP > 1: // a session created in the job holds only the job's processes
			signalled[process.PGRP] = true
			_ = unix.Kill(-process.PGRP, signal)
		default:
			_ = unix.Kill(process.PID, signal) // the process may just have exited
		}
	}
}

// reap calls ended for each child that has exited, and reports whether any child is left. It does not block.
func reap(ended func(pid int, status unix.WaitStatus)) (left bool) {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case pid > 0:
			ended(pid, status)
		default:
			return err == nil
		}
	}
}

// killDescendants kills and reaps descendants until none is left. It repeats because processes may fork meanwhile.
func killDescendants(ended func(pid int, status unix.WaitStatus)) error {
	start := time.Now()
	for pause := time.Millisecond; reap(ended); pause = min(2*pause, 100*time.Millisecond) {
		if time.Since(start) > killTimeout {
			return fmt.Errorf("%d processes of the job have survived SIGKILL for %v", len(descendants()), killTimeout)
		}
		signalDescendants(unix.SIGKILL)
		time.Sleep(pause)
	}
	return nil
}
