package run

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/watch"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// child is the command, with our own descriptors and process group.
type child struct {
	command   *exec.Cmd
	footprint watch.Footprint
	// signals are passed on to it. Stopping is the same for a TERM of our own.
	signals  chan os.Signal
	stopping chan struct{}
	// cancelled is closed at the first TERM that we get.
	cancelled chan struct{}
}

func newChild(command []string, footprint watch.Footprint) *child {
	c := &child{
		command: exec.Command(command[0], command[1:]...), footprint: footprint,
		signals: make(chan os.Signal, 16), stopping: make(chan struct{}, 1), cancelled: make(chan struct{}),
	}
	if errors.Is(c.command.Err, exec.ErrDot) { // the user put "." in PATH, and a shell would obey
		c.command.Err = nil
	}
	c.command.Stdin, c.command.Stdout, c.command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return c
}

// stop sends TERM to the command, as soon as it runs. It may be called once.
func (c *child) stop() { c.stopping <- struct{}{} }

// start starts the command, and passes signals on to it.
func (c *child) start() (<-chan watch.Ending, error) {
	for _, passed := range []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU,
	} {
		if !signal.Ignored(passed) { // as under nohup: the command inherits that
			signal.Notify(c.signals, passed)
		}
	}
	// SIGKILL cannot be caught, so the kernel passes it on. It does so when the starting thread ends: keep that.
	c.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread()
	if err := c.footprint.Without(c.command.Start); err != nil {
		return nil, err
	}
	go c.passSignals()
	ended := make(chan watch.Ending, 1)
	go func() {
		end := reapUntil(c.command.Process.Pid)
		select {
		case <-c.cancelled:
			end.Cancelled = true
		default:
		}
		ended <- end
	}()
	return ended, nil
}

func (c *child) passSignals() {
	cancel := sync.OnceFunc(func() { close(c.cancelled) })
	for {
		var received os.Signal = unix.SIGTERM
		select {
		case <-c.stopping:
		case received = <-c.signals:
			if received == unix.SIGTERM {
				cancel()
			}
		}
		if !cameFromKeyboard(received) {
			_ = c.command.Process.Signal(received) // fails only once the command has ended
		}
	}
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

// reapUntil reaps children, adopted orphans among them, until one of them is pid. Our children begin in our
// address space and inherit its mark, so a maximum RSS no higher than that says nothing.
func reapUntil(pid int) watch.Ending {
	var end watch.Ending
	for {
		var usage unix.Rusage
		reaped, err := unix.Wait4(-1, &end.Status, 0, &usage)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			panic("the command was reaped by someone else: " + err.Error())
		}
		if rss := usage.Maxrss * size.KiB; rss > end.MaxRSS && rss > ownHighWater() {
			end.MaxRSS = rss
		}
		if reaped == pid {
			return end
		}
	}
}
