package cpu

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// current returns the processor that the thread runs on.
func current() int {
	var number uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&number)), 0, 0)
	return int(number)
}
