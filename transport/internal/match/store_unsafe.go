package match

import "unsafe"

// These fail to compile unless the sizes that cost relies on are right.
var (
	_ [extentSize]byte  = [unsafe.Sizeof(extent{})]byte{}
	_ [messageSize]byte = [unsafe.Sizeof(message{})]byte{}
)

// messageAt and extentAt return a zeroed header at the start of memory. They clear it as bytes, because the garbage
// collector's write barrier reads the pointer that a store replaces, and must not mistake old data for a pointer.
func messageAt(memory []byte) *message {
	clear(memory[:messageSize])
	return (*message)(unsafe.Pointer(&memory[0]))
}

func extentAt(memory []byte) *extent {
	clear(memory[:extentSize])
	return (*extent)(unsafe.Pointer(&memory[0]))
}
