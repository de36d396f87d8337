package shmlink

import "unsafe"

// These fail to compile unless the layout is as drawn.
var (
	_ [line]byte  = [unsafe.Sizeof(slot{})]byte{}
	_ [apart]byte = [unsafe.Sizeof(board{})]byte{}
	_ [apart]byte = [unsafe.Sizeof(card{})]byte{}
	_ [apart]byte = [unsafe.Sizeof(cursor{})]byte{}
	_ [apart]byte = [unsafe.Sizeof(lease{})]byte{}
	_ [8]byte     = [unsafe.Sizeof(door{})]byte{}

	_ [noticeSize]byte = [unsafe.Sizeof(notice{})]byte{}
)

// array returns the n values at an offset of the segment.
func array[T any](segment []byte, offset, n int) []T {
	var zero T
	memory := segment[offset : offset+n*int(unsafe.Sizeof(zero))]
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), n)
}

func at[T any](segment []byte, offset int) *T { return &array[T](segment, offset, 1)[0] }
