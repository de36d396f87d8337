//go:build amd64 || arm64

package mappings

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Go lets a goroutine recover from its own faults, but has no hook for those of all goroutines. So a handler of
// SIGSEGV runs ahead of the runtime's. It writes the message of the region that was hit, if any, and jumps to the
// runtime's handler with its arguments unchanged. It is in assembly, since no Go code may run at that point.

// nextHandler is the address to which the handler jumps.
var nextHandler uintptr //nolint:unused // the assembly reads it

// handlerAddress returns the handler's entry for the kernel. A Go function value would lead to a wrapper.
func handlerAddress() uintptr

// sigaction is the kernel's structure of that name.
type sigaction struct {
	handler, flags, restorer uintptr
	mask                     uint64
}

// explainFaults installs the handler. If that fails, faults only go unexplained.
func explainFaults() {
	const sigIgn, saSiginfo = 1, 4
	var action sigaction
	if !swapAction(nil, &action) || action.handler <= sigIgn || action.flags&saSiginfo == 0 {
		return
	}
	nextHandler = action.handler
	action.handler = handlerAddress()
	swapAction(&action, nil)
}

func swapAction(set, previous *sigaction) bool {
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGSEGV),
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(previous)), unsafe.Sizeof(set.mask), 0, 0)
	return errno == 0
}
