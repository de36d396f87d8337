package agent

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// killPatience bounds the wait for processes that SIGKILL does not end: another user's, or stuck in the kernel.
const killPatience = 30 * time.Second

// descendants lists the processes below this one. A subreaper loses none of them to init.
func descendants() []procfs.ProcStat {
	processes, _ := procfs.AllProcs() // launch cannot have started without /proc
	children := map[int][]procfs.ProcStat{}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
		delete(children, found[i].PID) // a reused pid must not make a cycle
	}
	return found
}

// signalDescendants sends a signal to every process of the job, once.
func signalDescendants(signal syscall.Signal) {
	// Signalling the group cannot miss a child that is being forked, but includes this process.
	byGroup := signal != unix.SIGKILL && signal != unix.SIGSTOP
	group := unix.Getpgrp()
	if byGroup {
		_ = unix.Kill(-group, signal)
	}
	for _, process := range descendants() {
		if !byGroup || process.PGRP != group {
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

// armTripwire has the kernel kill this process's group when this process ends, even if nobody is left to see it.
// The group's members inherit the read end of a pipe that only this process can write. That end is set to
// raise SIGKILL in the group when it turns readable, as it does when its writer is gone.
func armTripwire() error {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(pipe[0])
	for _, call := range [][2]int{
		{unix.F_SETOWN, -unix.Getpgrp()},
		{unix.F_SETSIG, int(unix.SIGKILL)},
		{unix.F_SETFL, unix.O_ASYNC},
		{unix.F_DUPFD, 10}, // without close-on-exec, and above the numbers that shell scripts use
	} {
		if _, err := unix.FcntlInt(uintptr(pipe[0]), call[0], call[1]); err != nil {
			return err
		}
	}
	return nil
}
