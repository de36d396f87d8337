// Package shmtop_test checks shmtop on real processes, none of which uses the library.
package shmtop_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const (
	mib = size.MiB
	// inherited is the descriptor at which a child finds its parent's segment.
	inherited = 3
)

func TestMain(m *testing.M) {
	harness.Main(m, harness.Programs{
		"team": team, "member": member, "hold": hold, "churn": churn, "spawn": spawn, "signals": signals,
		"spike": spike, "scan": scan,
	})
}

func mebibytes(argument string) int {
	n, err := strconv.Atoi(argument)
	if err != nil {
		panic(err)
	}
	return n * mib
}

// touch maps memory and writes to each page. It avoids the Go heap, whose size the race detector would multiply.
func touch(fd, bytes, flags int) error {
	if bytes == 0 {
		return nil
	}
	memory, err := unix.Mmap(fd, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, flags)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return err
}

func touchPrivate(bytes int) error { return touch(-1, bytes, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS) }

func newMemfd(name string, bytes int) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err == nil && bytes > 0 {
		err = unix.Fallocate(fd, 0, 0, int64(bytes))
	}
	return os.NewFile(uintptr(fd), name), err
}

// ready prints "ready", and waits until standard input ends.
func ready() error {
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func command(line []string, files ...*os.File) *exec.Cmd {
	child := exec.Command(line[0], line[1:]...)
	child.Stdin, child.Stdout, child.Stderr, child.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, files
	return child
}

// team SHARED PRIVATE is five processes that map one memfd and have some MiB each of their own.
func team(args []string) error {
	window, err := newMemfd("window", mebibytes(args[0]))
	if err != nil {
		return err
	}
	defer window.Close()
	var children []*exec.Cmd
	for range 4 {
		child := command(harness.Program("member", args...), window)
		if err := child.Start(); err != nil {
			return err
		}
		children = append(children, child)
	}
	err = work(int(window.Fd()), args)
	for _, child := range children {
		err = errors.Join(err, child.Wait())
	}
	return err
}

func member(args []string) error { return work(inherited, args) }

func work(fd int, args []string) error {
	if err := errors.Join(touch(fd, mebibytes(args[0]), unix.MAP_SHARED), touchPrivate(mebibytes(args[1]))); err != nil {
		return err
	}
	return ready()
}

// churn SHARED keeps starting processes that map one memfd and exit.
func churn(args []string) error {
	window, err := newMemfd("window", mebibytes(args[0]))
	if err != nil {
		return err
	}
	defer window.Close()
	const lanes, rounds = 3, 6
	done := make(chan error)
	for range lanes {
		go func() {
			var err error
			for range rounds {
				err = errors.Join(err, command(harness.Program("member", args[0], "0"), window).Run())
			}
			done <- err
		}()
	}
	for range lanes {
		err = errors.Join(err, <-done)
	}
	return err
}

// hold WAY MIB [PATH] holds memory in one of several ways.
func hold(args []string) error {
	bytes := mebibytes(args[1])
	var err error
	switch args[0] {
	case "private":
		err = touchPrivate(bytes)
	case "anonymous":
		err = touch(-1, bytes, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	case "sysv":
		err = holdSysV(bytes)
	case "open memfd", "closed memfd", "copied memfd":
		err = holdMemfd(args[0], bytes)
	case "open file":
		_, err = unix.Open(args[2], unix.O_RDONLY, 0)
	case "mapped file":
		err = mapFirstPage(args[2])
	}
	if err != nil {
		return err
	}
	return ready()
}

func holdMemfd(way string, bytes int) error {
	fd, err := unix.MemfdCreate("held", 0)
	if err != nil {
		return err
	}
	err = unix.Fallocate(fd, 0, 0, int64(bytes))
	switch way {
	case "closed memfd":
		return errors.Join(err, touch(fd, bytes, unix.MAP_SHARED), unix.Close(fd))
	case "copied memfd":
		return errors.Join(err, touch(fd, bytes/2, unix.MAP_PRIVATE))
	}
	return err
}

func holdSysV(bytes int) error {
	id, err := unix.SysvShmGet(unix.IPC_PRIVATE, bytes, 0o600)
	if err != nil {
		return err
	}
	memory, err := unix.SysvShmAttach(id, 0, 0)
	_, removeErr := unix.SysvShmCtl(id, unix.IPC_RMID, nil)
	if err := errors.Join(err, removeErr); err != nil {
		return err
	}
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return unix.Madvise(memory, unix.MADV_DONTNEED) // the pages stay resident, but are in no process's RSS
}

func mapFirstPage(path string) error {
	fd, err := unix.Open(path, unix.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(touch(fd, os.Getpagesize(), unix.MAP_SHARED), unix.Close(fd))
}

// spawn MIB PROGRAM holds memory and starts a program, which Go does with vfork.
func spawn(args []string) error {
	if err := touchPrivate(mebibytes(args[0])); err != nil {
		return err
	}
	return command(args[1:]).Run()
}

// signals prints the signals that it gets, and ends at a line of input.
func signals([]string) error {
	received := make(chan os.Signal, 8)
	signal.Notify(received, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
	go func() {
		for s := range received {
			fmt.Println("got", s)
		}
	}()
	fmt.Println("ready")
	_, err := bufio.NewReader(os.Stdin).ReadString('\n')
	return err
}
