package progress

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// alarm is what the background goroutine sleeps on: an epoll set with a descriptor of each link, and a deadline.
// Go's own poller watches the set, so the sleep holds no thread.
type alarm struct {
	fd   int
	file *os.File // owns fd
	raw  syscall.RawConn

	// Only the background goroutine uses these.
	events []unix.EpollEvent
	ready  int                // of events
	check  func(uintptr) bool // fills events; it is kept so that a sleep allocates nothing
}

func openAlarm(links int) (*alarm, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating an epoll descriptor: %w", err)
	}
	err = unix.SetNonblock(fd, true) // os.NewFile gives only such a descriptor to the poller
	a := &alarm{fd: fd, file: os.NewFile(uintptr(fd), "epoll"), events: make([]unix.EpollEvent, links)}
	if err == nil {
		a.raw, err = a.file.SyscallConn()
	}
	if err = errors.Join(err, a.file.SetReadDeadline(time.Now().Add(shortestTick))); err != nil {
		a.close()
		return nil, fmt.Errorf("setting up epoll: %w", err)
	}
	a.check = func(uintptr) bool {
		a.ready, _ = unix.EpollWait(fd, a.events, 0)
		return a.ready > 0
	}
	return a, nil
}

// set makes the current or the next sleep end at a time, unless a link ends it before. It is safe for concurrent use.
func (a *alarm) set(at time.Time) { _ = a.file.SetReadDeadline(at) }

// sleep returns an event for each link that has ended the sleep. It reports false once the alarm is closed.
func (a *alarm) sleep() (woken []unix.EpollEvent, open bool) {
	if err := a.raw.Read(a.check); err != nil {
		return nil, errors.Is(err, os.ErrDeadlineExceeded)
	}
	return a.events[:a.ready], true
}

func (a *alarm) close() { _ = a.file.Close() }
