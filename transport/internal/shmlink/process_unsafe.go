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

func (p *process) read(into []byte, from uint64) bool {
	local := [...]unix.Iovec{{Base: &into[0], Len: uint64(len(into))}}
	remote := [...]unix.RemoteIovec{{Base: uintptr(from), Len: len(into)}}
	return p.transfer(unix.SYS_PROCESS_VM_READV, local[:], remote[:]) == len(into)
}

// write copies data, and after it a word.
func (p *process) write(data []byte, to, word, wordTo uint64) bool {
	local := [...]unix.Iovec{{Base: &data[0], Len: uint64(len(data))}, {Base: (*byte)(unsafe.Pointer(&word)), Len: 1}}
	remote := [...]unix.RemoteIovec{{Base: uintptr(to), Len: len(data)}, {Base: uintptr(wordTo), Len: 1}} // its low byte is all that changes
	return p.transfer(unix.SYS_PROCESS_VM_WRITEV, local[:], remote[:]) == len(data)+1
}

// transfer bypasses the scheduler, as a plain copy of this length would.
func (p *process) transfer(call uintptr, local []unix.Iovec, remote []unix.RemoteIovec) int {
	n, _, errno := unix.RawSyscall6(call, uintptr(p.card.pid),
		uintptr(unsafe.Pointer(&local[0])), uintptr(len(local)), uintptr(unsafe.Pointer(&remote[0])), uintptr(len(remote)), 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

const halfOffset = int(unsafe.Offsetof(cursor{}.half))
