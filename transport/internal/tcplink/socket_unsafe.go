package tcplink

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/race"
)

// None of these calls blocks, so they bypass the scheduler; and unlike the wrappers in x/sys they allocate nothing.

// send writes two slices, which are not both empty.
func send(fd int, first, second []byte) (int, unix.Errno) {
	const flags = unix.MSG_NOSIGNAL | unix.MSG_DONTWAIT
	race.Release()
	if len(second) == 0 {
		return outcome(unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&first[0])), uintptr(len(first)), flags, 0, 0))
	}
	parts := [2]unix.Iovec{{Base: unsafe.SliceData(first), Len: uint64(len(first))}, {Base: &second[0], Len: uint64(len(second))}}
	message := unix.Msghdr{Iov: &parts[0], Iovlen: uint64(len(parts))}
	return outcome(unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), flags))
}

func receive(fd int, into []byte) (int, unix.Errno) {
	return outcome(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)), unix.MSG_DONTWAIT, 0, 0))
}

// epollPeek returns how many events are ready now.
func epollPeek(epoll int, events []unix.EpollEvent) int {
	n, _ := outcome(unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0))
	return n
}

func outcome(n, _ uintptr, errno unix.Errno) (int, unix.Errno) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
