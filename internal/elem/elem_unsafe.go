package elem

import (
	"fmt"
	"strings"
	"unsafe"
)

// Size returns the bytes in one T.
func Size[T any]() int {
	var zero T
	return int(unsafe.Sizeof(zero))
}

// Align returns the alignment of T.
func Align[T any]() int {
	var zero T
	return int(unsafe.Alignof(zero))
}

// Bytes returns the memory of s as bytes, without copying. T must have passed Check.
func Bytes[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*Size[T]())
}

// Slice returns the whole elements in b, with cap == len. T must have passed Check, and b must be aligned for it.
func Slice[T any](b []byte) []T {
	var zero T
	if len(b) < Size[T]() {
		return []T{}
	}
	first := unsafe.Pointer(unsafe.SliceData(b))
	if uintptr(first)%unsafe.Alignof(zero) != 0 {
		panic(fmt.Sprintf("elem: address %p is not aligned for %T", first, zero))
	}
	return unsafe.Slice((*T)(first), len(b)/Size[T]())
}

// Address returns where b starts, for alignment checks and system calls.
func Address(b []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))
}

// typeKey returns the address of the descriptor of a value's type, which is the first word of an interface.
func typeKey(value any) uintptr { return *(*uintptr)(unsafe.Pointer(&value)) }

// MakeUninitialized is make([]T, n) without the zeroing, for a caller that writes all of it before anybody reads it.
// T must have passed Check.
func MakeUninitialized[T any](n int) []T {
	const minBytes = 256 // from this size on, an allocation is aligned for every type
	if n*Size[T]() < minBytes {
		return make([]T, n)
	}
	var room strings.Builder // the one way in which the standard library hands out such memory
	room.Grow(n * Size[T]())
	room.WriteByte(0) // an empty string need not point to its memory
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.StringData(room.String()))), n)
}
