package tcplink

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/race"
)

// Package syscall brackets each blocking call with these two. The runtime keeps them open to other packages: go.dev/issue/67401.

//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// greetUntilNotice returns true for an eviction notice, and false after stop.
//
// To Go's scheduler the whole loop is one blocking system call, so it never waits for its turn behind other goroutines,
// nor for the collector. In return the code between the two calls must not grow the stack, allocate or store a pointer.
// Under the race detector the loop is an ordinary goroutine, because coverage counters then call into the runtime.
//
//go:nosplit
//go:norace
func (g *greeter) greetUntilNotice() bool {
	if race.Enabled {
		return g.greetLoop()
	}
	entersyscall()
	noticed := g.greetLoop()
	exitsyscall()
	return noticed
}

//go:nosplit
//go:norace
func (g *greeter) greetLoop() bool {
	for {
		fd, errno := greeterCall(unix.SYS_ACCEPT4, uintptr(g.socket), 0, 0, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if errno != 0 {
			// The error does not tell: without a free descriptor, accept fails before it looks at the socket.
			if atomic.LoadUint32(&g.stopped) != 0 {
				return false
			}
			_, _ = greeterCall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&g.pause)), 0, 0, 0)
			continue
		}
		g.peeked = token{}
		_, _ = greeterCall(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&g.peeked)), unsafe.Sizeof(g.peeked), unix.MSG_PEEK)
		if g.peekedNotice() {
			_, _ = greeterCall(unix.SYS_CLOSE, fd, 0, 0, 0)
			return true
		}
		_, _ = greeterCall(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&g.greeting)), unsafe.Sizeof(g.greeting), unix.MSG_NOSIGNAL)
		g.record.Descriptor = int32(fd)
		_, errno = greeterCall(unix.SYS_WRITE, uintptr(g.pipeIn), uintptr(unsafe.Pointer(&g.record)), unsafe.Sizeof(g.record), 0)
		if errno != 0 {
			_, _ = greeterCall(unix.SYS_CLOSE, fd, 0, 0, 0)
		}
	}
}

// peekedNotice compares in constant time, and without a call into the runtime.
//
//go:nosplit
//go:norace
func (g *greeter) peekedNotice() bool {
	var difference byte
	for i := range g.notice {
		difference |= g.peeked[i] ^ g.notice[i]
	}
	return difference == 0
}

// greeterCall makes a system call for greetLoop. Its addresses are of the greeter's fields, which never move.
//
//go:nosplit
//go:norace
func greeterCall(trap, a1, a2, a3, a4 uintptr) (result uintptr, errno unix.Errno) {
	if race.Enabled {
		result, _, errno = syscall.Syscall6(trap, a1, a2, a3, a4, 0, 0)
	} else {
		result, _, errno = syscall.RawSyscall6(trap, a1, a2, a3, a4, 0, 0)
	}
	return result, errno
}
