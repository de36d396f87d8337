package run

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// ending is how the command ended.
type ending struct {
	status unix.WaitStatus
	// largest is the reaped process with the highest RSS. The kernel includes the descendants that it reaped.
	largest processPeak
	// awaitStep, unless empty, is a Slurm step whose other tasks are still to be measured.
	awaitStep string
}

func (e ending) exitCode() int {
	if e.status.Signaled() {
		return statusSignalBase + int(e.status.Signal())
	}
	return e.status.ExitStatus()
}

// start starts the command with our own descriptors and process group, and passes signals on to it.
func start(command []string) (<-chan ending, error) {
	signals := make(chan os.Signal, 16)
	for _, passed := range []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU,
	} {
		if !signal.Ignored(passed) { // as under nohup: the command inherits that
			signal.Notify(signals, passed)
		}
	}

	child := exec.Command(command[0], command[1:]...)
	if errors.Is(child.Err, exec.ErrDot) { // the user put "." in PATH, and a shell would obey
		child.Err = nil
	}
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	// SIGKILL cannot be caught, so the kernel passes it on. It does so when the starting thread ends: keep that.
	child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread()
	if err := child.Start(); err != nil {
		return nil, err
	}

	go func() {
		for received := range signals {
			if !cameFromKeyboard(received) {
				_ = child.Process.Signal(received) // fails only once the command has ended
			}
		}
	}()
	ended := make(chan ending, 1)
	inherited := ownHighWater()
	go func() { ended <- reapUntil(child.Process.Pid, inherited) }()
	return ended, nil
}

// become replaces this process with the command. It returns only if that fails.
func become(command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return err
	}
	return unix.Exec(path, command, os.Environ())
}

// cameFromKeyboard reports whether the terminal will have sent a signal to the command as well.
// Many programs take a second interrupt as an order to quit without cleaning up.
func cameFromKeyboard(received os.Signal) bool {
	if received != unix.SIGINT && received != unix.SIGQUIT {
		return false
	}
	self, err := procfs.Self()
	if err != nil {
		return false
	}
	stat, err := self.Stat()
	return err == nil && stat.TTY != 0 && stat.TPGID == stat.PGRP
}

func ownHighWater() int64 {
	self, err := procfs.Self()
	if err != nil {
		return 0
	}
	status, _ := self.NewStatus() // empty if it cannot be read
	// The kernel's counters of RSS lag a little behind on each CPU.
	return int64(status.VmHWM) + size.MiB
}

// reapUntil reaps children, adopted orphans among them, until one of them is pid. The command began in our
// address space and inherited its mark, so a maximum RSS no higher than that says nothing.
func reapUntil(pid int, inherited int64) ending {
	var end ending
	for {
		var usage unix.Rusage
		reaped, err := unix.Wait4(-1, &end.status, 0, &usage)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			panic("the command was reaped by someone else: " + err.Error())
		}
		if rss := usage.Maxrss * size.KiB; rss > max(end.largest.rss, inherited) {
			end.largest = processPeak{rss, usage.Minflt + usage.Majflt}
		}
		if reaped == pid {
			return end
		}
	}
}
