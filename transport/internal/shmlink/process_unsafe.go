package shmlink

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// process is another rank's memory.
type process struct {
	card      *card
	forbidden bool
	proven    time.Time
}

// proofLife is far shorter than the kernel takes to give a dead process's pid to another.
const proofLife = 50 * time.Millisecond

// reachable reports whether the pid on the card is that rank's here too, and its memory may be read.
// It is not in another pid namespace, for one.
func (p *process) reachable() bool {
	if !p.forbidden && time.Since(p.proven) > proofLife {
		var name bellName
		p.forbidden = !p.read(name[:], p.card.proof) || name != p.card.bell
		p.proven = time.Now()
	}
	return !p.forbidden
}

// read bypasses the scheduler, as a plain copy of this length would.
func (p *process) read(into []byte, from uint64) bool {
	local := unix.Iovec{Base: &into[0], Len: uint64(len(into))}
	remote := unix.RemoteIovec{Base: uintptr(from), Len: len(into)}
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(p.card.pid),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	return errno == 0 && int(n) == len(into)
}

// writeHalf claims the second half of a transfer, writes it and says so. It reports whether it got the claim.
// The receiver waits meanwhile, so no function call in between lets the scheduler run another goroutine.
func (p *process) writeHalf(c *cursor, data []byte) bool {
	local := unix.Iovec{Base: &data[0], Len: uint64(len(data))}
	if !c.half.CompareAndSwap(halfOpen, halfSenders) {
		return false
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_WRITEV, uintptr(p.card.pid),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&c.destination)), 1, 0)
	if errno == 0 && int(n) == len(data) {
		c.half.Store(halfWritten) // sync: half-written
		return true
	}
	revoked := c.length.Load() == 0
	p.forbidden = !revoked
	c.half.Store(halfReceivers)
	return true
}

// A cursor's destination and length have the layout of an iovec.
var _ [unsafe.Offsetof(unix.RemoteIovec{}.Len)]byte = [unsafe.Offsetof(cursor{}.length) - unsafe.Offsetof(cursor{}.destination)]byte{}
