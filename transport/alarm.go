package transport

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// alarm is what the background goroutine sleeps on: an epoll descriptor that Go's own poller watches,
// so that the sleep holds no thread.
type alarm struct {
	fd     int
	file   *os.File
	raw    syscall.RawConn
	events [2]unix.EpollEvent
	fired  int
	check  func(uintptr) bool

	sockets      int  // the mesh's descriptor
	socketsArmed bool // guarded by the endpoint's lock
}

func openAlarm(bell int) (*alarm, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating an epoll descriptor: %w", err)
	}
	err = errors.Join(unix.SetNonblock(fd, true),
		unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, bell, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(bell)}))
	a := &alarm{fd: fd, file: os.NewFile(uintptr(fd), "epoll")}
	if err == nil {
		a.raw, err = a.file.SyscallConn()
	}
	if err = errors.Join(err, a.file.SetReadDeadline(time.Now().Add(firstTick))); err != nil {
		a.close()
		return nil, fmt.Errorf("setting up epoll: %w", err)
	}
	a.check = func(uintptr) bool {
		a.fired, _ = unix.EpollWait(fd, a.events[:], 0)
		return a.fired > 0
	}
	return a, nil
}

func (a *alarm) watchSockets(fd int) error {
	a.sockets = fd
	return unix.EpollCtl(a.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: int32(fd)})
}

// armSockets lets the network end one sleep. Unarmed, a packet wakes no thread.
func (a *alarm) armSockets(armed bool) {
	if armed == a.socketsArmed {
		return
	}
	a.socketsArmed = armed
	event := unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: int32(a.sockets)}
	if armed {
		event.Events |= unix.EPOLLIN
	}
	_ = unix.EpollCtl(a.fd, unix.EPOLL_CTL_MOD, a.sockets, &event) // changing an entry cannot fail
}

// set ends the current or the next sleep at a time, unless a descriptor does so before.
func (a *alarm) set(at time.Time) { _ = a.file.SetReadDeadline(at) }

// sleep returns the descriptors that have become readable, or false once the alarm is closed.
func (a *alarm) sleep() ([]unix.EpollEvent, bool) {
	if err := a.raw.Read(a.check); err != nil {
		return nil, errors.Is(err, os.ErrDeadlineExceeded)
	}
	return a.events[:a.fired], true
}

func (a *alarm) close() { _ = a.file.Close() }
