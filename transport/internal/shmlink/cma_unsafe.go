package shmlink

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// peerMemory is the memory of a local peer's process.
type peerMemory struct {
	info      *rankInfo
	forbidden bool      // CMA has failed, and is not tried again
	verified  time.Time // when the pid was last found to be the peer's
}

// verifyInterval is far shorter than the time after which the kernel gives a dead process's pid to another.
const verifyInterval = 50 * time.Millisecond

// isAccessible reports whether the peer's memory may be read, and its pid names the same process here.
// That is not so if the peer is in another pid namespace, for example.
func (p *peerMemory) isAccessible() bool {
	if !p.forbidden && time.Since(p.verified) > verifyInterval {
		var name doorbellName
		p.forbidden = !p.read(name[:], p.info.nameAddress) || name != p.info.doorbell
		p.verified = time.Now()
	}
	return !p.forbidden
}

// read fills a buffer from an address of the peer. The system call bypasses Go's scheduler, as a plain copy would.
func (p *peerMemory) read(into []byte, from uint64) bool {
	local := unix.Iovec{Base: &into[0], Len: uint64(len(into))}
	remote := unix.RemoteIovec{Base: uintptr(from), Len: len(into)}
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(p.info.pid),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	return errno == 0 && int(n) == len(into)
}

// writeSecondHalf claims the second half of a transfer, writes it and publishes the outcome. It reports whether it got the claim.
// The receiver waits from the claim on. So there is no function call after the claim at which Go could run another goroutine.
func (p *peerMemory) writeSecondHalf(t *transfer, data []byte) bool {
	local := unix.Iovec{Base: &data[0], Len: uint64(len(data))}
	claimed := t.secondHalf.CompareAndSwap(halfUnclaimed, halfBySender)
	if !claimed {
		return false
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_WRITEV, uintptr(p.info.pid),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&t.destination)), 1, 0)
	if errno == 0 && int(n) == len(data) {
		t.secondHalf.Store(halfWritten) // sync: half-written
		return true
	}
	revoked := t.length.Load() == 0
	p.forbidden = !revoked
	t.secondHalf.Store(halfByReceiver)
	return true
}

// This fails to compile unless a transfer's destination and length have the layout of an iovec.
var _ [unsafe.Offsetof(unix.RemoteIovec{}.Len)]byte = [unsafe.Offsetof(transfer{}.length) - unsafe.Offsetof(transfer{}.destination)]byte{}
