package tcplink

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/race"
)

// Package syscall brackets each blocking call with these two functions. The runtime lets other packages link to them: go.dev/issue/67401.

//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// acceptUntilNotice accepts connections and sends banners. It returns true for an eviction notice, and false after stop.
//
// To Go's scheduler the whole loop is one blocking system call, so the loop never waits behind other goroutines,
// nor for the garbage collector. In return, the code between entersyscall and exitsyscall must not grow the stack,
// allocate or store a pointer.
// Under the race detector the loop is an ordinary goroutine, because coverage counters then call into the runtime.
//
//go:nosplit
//go:norace
func (ln *listener) acceptUntilNotice() bool {
	if race.Enabled {
		return ln.acceptLoop()
	}
	entersyscall()
	noticed := ln.acceptLoop()
	exitsyscall()
	return noticed
}

//go:nosplit
//go:norace
func (ln *listener) acceptLoop() bool {
	for {
		fd, errno := rawSyscall(unix.SYS_ACCEPT4, uintptr(ln.socket), 0, 0, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if errno != 0 {
			// The error does not show whether stop was called: without a free descriptor, accept fails before it looks at the socket.
			if atomic.LoadUint32(&ln.stopped) != 0 {
				return false
			}
			_, _ = rawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&ln.retryDelay)), 0, 0, 0)
			continue
		}
		ln.peeked = token{}
		_, _ = rawSyscall(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&ln.peeked)), unsafe.Sizeof(ln.peeked), unix.MSG_PEEK)
		if ln.peekedNotice() {
			_, _ = rawSyscall(unix.SYS_CLOSE, fd, 0, 0, 0)
			return true
		}
		_, _ = rawSyscall(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&ln.banner)), unsafe.Sizeof(ln.banner), unix.MSG_NOSIGNAL)
		ln.record.Descriptor = int32(fd)
		_, errno = rawSyscall(unix.SYS_WRITE, uintptr(ln.pipeWriter), uintptr(unsafe.Pointer(&ln.record)), unsafe.Sizeof(ln.record), 0)
		if errno != 0 {
			_, _ = rawSyscall(unix.SYS_CLOSE, fd, 0, 0, 0)
		}
	}
}

// peekedNotice reports whether the dialer has sent the eviction notice. It compares in constant time, and without a call into the runtime.
//
//go:nosplit
//go:norace
func (ln *listener) peekedNotice() bool {
	var difference byte
	for i := range ln.notice {
		difference |= ln.peeked[i] ^ ln.notice[i]
	}
	return difference == 0
}

// rawSyscall makes a system call for acceptLoop. Pointers may pass as integers, because they point to the listener's
// fields, which are on the heap and never move.
//
//go:nosplit
//go:norace
func rawSyscall(trap, a1, a2, a3, a4 uintptr) (result uintptr, errno unix.Errno) {
	if race.Enabled {
		result, _, errno = syscall.Syscall6(trap, a1, a2, a3, a4, 0, 0)
	} else {
		result, _, errno = syscall.RawSyscall6(trap, a1, a2, a3, a4, 0, 0)
	}
	return result, errno
}
