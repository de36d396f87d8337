package cpu

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// current returns the CPU that the thread runs on.
func current() int {
	var number uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&number)), 0, 0)
	return int(number)
}

// openLoadAverage does without unix.Open, which allocates a copy of the path.
func openLoadAverage() (fd int, ok bool) {
	const path = "/proc/loadavg\x00"
	opened, _, errno := unix.Syscall(unix.SYS_OPENAT, 0, uintptr(unsafe.Pointer(unsafe.StringData(path))), unix.O_RDONLY|unix.O_CLOEXEC)
	return int(opened), errno == 0
}
