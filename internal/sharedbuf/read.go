package sharedbuf

import (
	"runtime/debug"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// readStep is how much Read copies before it looks at the count of closes again. Reading a freed buffer makes the kernel
// allocate pages for it, so this bounds what a Close during a Read leaves allocated.
const readStep = size.MiB

// Read fills into from the buffer that Locate found in process pid. Only the first Read from a file makes system calls.
//
// It reports false if the file cannot be mapped, or if the buffer may have been closed since Locate. Into then holds
// anything, and the caller gets the data in another way. A later Read may succeed.
func Read(pid int, ref Ref, into []byte) bool {
	if ref.file == 0 {
		return false
	}
	copied, cached := peerFiles.read(ref, into)
	if !cached {
		peerFiles.add(pid, ref)
		copied, _ = peerFiles.read(ref, into)
	}
	return copied
}

// copyFrom is Read from the mapping of the Ref's file, which is nil if the file could not be mapped.
func copyFrom(mapping []byte, ref Ref, into []byte) (copied bool) {
	if mapping == nil || ref.offset > uint64(len(mapping)) || uint64(len(into)) > uint64(len(mapping))-ref.offset {
		return false
	}
	// A file in /dev/shm raises SIGBUS if somebody truncates it, or if it has a hole and the file system is full.
	defer endFaultGuard(debug.SetPanicOnFault(true))
	from := mapping[ref.offset:]
	for ref.closes == 0 || ref.closes == countIn(mapping).Load() { // sync: buffer-closed
		if len(into) == 0 {
			return true
		}
		n := cpu.Copy(into[:min(len(into), readStep)], from)
		into, from = into[n:], from[n:]
	}
	return false
}

// endFaultGuard, when deferred with the result of debug.SetPanicOnFault(true), makes a function that faults return.
func endFaultGuard(previous bool) {
	debug.SetPanicOnFault(previous)
	_ = recover()
}
