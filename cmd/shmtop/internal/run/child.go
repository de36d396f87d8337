package run

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/watch"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// child is the command that is measured. It shares this process's standard streams and process group.
type child struct {
	command   *exec.Cmd
	footprint watch.Footprint
	// signals receives the signals to forward to the command, and stopping receives a request to send it SIGTERM.
	signals  chan os.Signal
	stopping chan struct{}
	// cancelled ends when this process first gets SIGTERM.
	cancelled context.Context
	cancel    context.CancelFunc
}

func newChild(command []string, footprint watch.Footprint) *child {
	c := &child{
		command: exec.Command(command[0], command[1:]...), footprint: footprint,
		signals: make(chan os.Signal, 16), stopping: make(chan struct{}, 1),
	}
	c.cancelled, c.cancel = context.WithCancel(context.Background())
	if errors.Is(c.command.Err, exec.ErrDot) { // the user put "." in PATH, and a shell would run the command
		c.command.Err = nil
	}
	c.command.Stdin, c.command.Stdout, c.command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return c
}

// stop sends SIGTERM to the command as soon as the command runs. Any goroutine may call it, but only once.
func (c *child) stop() { c.stopping <- struct{}{} }

// start starts the command and forwards signals to it. It locks the calling goroutine to its thread for good. The
// channel receives one value, when the command has ended.
func (c *child) start() (<-chan watch.Exit, error) {
	for _, passed := range []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGXCPU,
	} {
		if !signal.Ignored(passed) { // a signal that is ignored, as under nohup, must stay ignored in the command
			signal.Notify(c.signals, passed)
		}
	}
	// SIGKILL cannot be caught and forwarded, so the kernel is asked to kill the command when we die. The kernel does
	// that as soon as the thread that started the command ends, so this goroutine keeps its thread.
	c.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread()
	if err := c.footprint.Without(c.command.Start); err != nil {
		return nil, err
	}
	go c.forwardSignals()
	ended := make(chan watch.Exit, 1)
	go func() {
		end := reapUntil(c.command.Process.Pid)
		end.Cancelled = c.cancelled.Err() != nil
		ended <- end
	}()
	return ended, nil
}

func (c *child) forwardSignals() {
	for {
		var received os.Signal = unix.SIGTERM
		select {
		case <-c.stopping:
		case received = <-c.signals:
			if received == unix.SIGTERM {
				c.cancel()
			}
		}
		if !cameFromKeyboard(received) {
			_ = c.command.Process.Signal(received) // fails only once the command has ended
		}
	}
}

// execCommand replaces this process with the command. It returns only if that fails.
func execCommand(command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return err
	}
	return unix.Exec(path, command, os.Environ())
}

// cameFromKeyboard reports whether the terminal has probably sent the signal to the command as well. Such a signal is
// not forwarded, because many programs quit without cleaning up at a second interrupt.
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

// ownHighWater returns an upper bound on this process's maximum RSS.
func ownHighWater() int64 {
	buffer := make(procfile.Buffer, 4*size.KiB)
	status, _ := buffer.ReadStatus("/proc/self") // empty if it cannot be read
	// The kernel's counters of RSS lag a little behind on each CPU.
	return status.HighWater + size.MiB
}

// reapUntil reaps children, including adopted orphans, until it has reaped pid. A child starts in our address space and
// inherits our maximum RSS, so a maximum that is no higher than ours is ignored.
func reapUntil(pid int) watch.Exit {
	var end watch.Exit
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
