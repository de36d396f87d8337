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

// killPatience bounds the wait for processes that SIGKILL does not end: another user's, or stuck in the kernel.
const killPatience = 30 * time.Second

// descendants lists the processes below this one. A subreaper loses none of them to init.
func descendants() []*procfs.ProcStat { return proctree.Descendants(os.Getpid()) }

// signalDescendants sends a signal to every process of the job, once.
func signalDescendants(signal syscall.Signal) {
	// Signalling a group cannot miss a child that is being forked, but the agent's group includes the agent.
	byGroup := signal != unix.SIGKILL && signal != unix.SIGSTOP
	group := unix.Getpgrp()
	if byGroup {
		_ = unix.Kill(-group, signal)
	}
	session, _ := unix.Getsid(0) // it cannot fail for this process
	signalled := map[int]bool{group: byGroup}
	for _, process := range descendants() {
		switch {
		case signalled[process.PGRP]:
		case process.Session != session && process.PGRP > 1: // a session that began in the job holds nothing else
			signalled[process.PGRP] = true
			_ = unix.Kill(-process.PGRP, signal)
		default:
			_ = unix.Kill(process.PID, signal) // it may just have ended
		}
	}
}

// reap collects the children that have ended, and reports whether any is left.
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

// killDescendants returns once nothing is left below this process.
func killDescendants(ended func(pid int, status unix.WaitStatus)) error {
	start := time.Now()
	for pause := time.Millisecond; reap(ended); pause = min(2*pause, 100*time.Millisecond) {
		if time.Since(start) > killPatience {
			return fmt.Errorf("%d processes of the job have survived SIGKILL for %v", len(descendants()), killPatience)
		}
		signalDescendants(unix.SIGKILL)
		time.Sleep(pause)
	}
	return nil
}
