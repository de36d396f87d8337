package shmlink

import "unsafe"

// These fail to compile unless the layout is as drawn.
var (
	_ [cacheLine]byte       = [unsafe.Sizeof(slot{})]byte{}
	_ [cacheLine]byte       = [unsafe.Sizeof(transfer{})]byte{}
	_ [linePair]byte        = [unsafe.Sizeof(header{})]byte{}
	_ [linePair]byte        = [unsafe.Sizeof(rankInfo{})]byte{}
	_ [ringControlSize]byte = [unsafe.Sizeof(ringControl{})]byte{}
	_ [linePair]byte        = [unsafe.Sizeof(lease{})]byte{}

	_ [collPostSize]byte = [unsafe.Sizeof(collPost{})]byte{}
)

// array returns the n values at an offset of the segment.
func array[T any](segment []byte, offset, n int) []T {
	var zero T
	memory := segment[offset : offset+n*int(unsafe.Sizeof(zero))]
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), n)
}

func at[T any](segment []byte, offset int) *T { return &array[T](segment, offset, 1)[0] }
