package tcplink

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/race"
)

// None of these calls blocks, so they bypass Go's scheduler. Unlike the wrappers in x/sys, they allocate nothing.

// send writes two slices with one system call. They must not both be empty.
func send(fd int, first, second []byte) (int, unix.Errno) {
	const flags = unix.MSG_NOSIGNAL | unix.MSG_DONTWAIT
	race.Release()
	if len(second) == 0 {
		return syscallResult(unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&first[0])), uintptr(len(first)), flags, 0, 0))
	}
	parts := [2]unix.Iovec{{Base: unsafe.SliceData(first), Len: uint64(len(first))}, {Base: &second[0], Len: uint64(len(second))}}
	message := unix.Msghdr{Iov: &parts[0], Iovlen: uint64(len(parts))}
	return syscallResult(unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), flags))
}

func receive(fd int, into []byte) (int, unix.Errno) {
	return syscallResult(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), unix.MSG_DONTWAIT, 0, 0))
}

// epollPoll fills events with those that are ready now, and returns their number.
func epollPoll(epoll int, events []unix.EpollEvent) int {
	n, _ := syscallResult(unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0))
	return n
}

func syscallResult(n, _ uintptr, errno unix.Errno) (int, unix.Errno) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
