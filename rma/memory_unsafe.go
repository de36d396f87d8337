package rma

import (
	"sync/atomic"
	"unsafe"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// These fail to compile unless the layouts are as drawn.
var (
	_ [slotWords * 8]byte      = [unsafe.Sizeof(lockSlot{})]byte{}
	_ [cacheLineWords * 8]byte = [unsafe.Sizeof(updaters{})]byte{}
	_ [headerSize]byte         = [unsafe.Sizeof(header{})]byte{}
)

// view returns the same memory as a slice of T.
func view[T any](words []uint64) []T { return elem.Slice[T](elem.Bytes(words)) }

// The CPU's atomics, for a T that passes hasAtomics.

func atomicLoad[T comm.Reducible](p *T) (v T) {
	if unsafe.Sizeof(v) == 4 {
		*(*uint32)(unsafe.Pointer(&v)) = atomic.LoadUint32((*uint32)(unsafe.Pointer(p)))
	} else {
		*(*uint64)(unsafe.Pointer(&v)) = atomic.LoadUint64((*uint64)(unsafe.Pointer(p)))
	}
	return v
}

// atomicCAS is compare-and-swap. It compares bits, so it also works on a NaN.
func atomicCAS[T comm.Reducible](p *T, old, v T) bool {
	if unsafe.Sizeof(v) == 4 {
		return atomic.CompareAndSwapUint32((*uint32)(unsafe.Pointer(p)), *(*uint32)(unsafe.Pointer(&old)), *(*uint32)(unsafe.Pointer(&v)))
	}
	return atomic.CompareAndSwapUint64((*uint64)(unsafe.Pointer(p)), *(*uint64)(unsafe.Pointer(&old)), *(*uint64)(unsafe.Pointer(&v)))
}

// atomicAdd adds to an integer, and returns the old value.
func atomicAdd[T comm.Reducible](p *T, v T) T {
	if unsafe.Sizeof(v) == 4 {
		sum := atomic.AddUint32((*uint32)(unsafe.Pointer(p)), *(*uint32)(unsafe.Pointer(&v)))
		return *(*T)(unsafe.Pointer(&sum)) - v
	}
	sum := atomic.AddUint64((*uint64)(unsafe.Pointer(p)), *(*uint64)(unsafe.Pointer(&v)))
	return *(*T)(unsafe.Pointer(&sum)) - v
}

// sliceOf returns a slice of one element that shares memory with a variable.
func sliceOf[T any](p *T) []T { return unsafe.Slice(p, 1) }

// element returns an element of a part, which is aligned for T.
func element[T comm.Reducible](memory []byte, offset int) *T {
	var v T
	return (*T)(unsafe.Pointer(&memory[offset*int(unsafe.Sizeof(v))]))
}

// elements returns count elements of a part, from an offset on.
func elements[T comm.Reducible](memory []byte, offset, count int) []T {
	var v T
	size := int(unsafe.Sizeof(v))
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory[offset*size:][:count*size]))), count)
}
