package reduce

import (
	"reflect"

	"golang.org/x/sys/cpu"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

var useVectors = cpu.X86.HasAVX2

// kernel selects one of the AVX2 loops in vector_amd64.s.
type kernel int

const (
	noKernel kernel = iota
	addFloat32
	addFloat64
	mulFloat32
	mulFloat64
	minFloat32
	minFloat64
	maxFloat32
	maxFloat64
	addInt8
	addInt16
	addInt32
	addInt64
	minInt32
	maxInt32
	and
	or
	xor
)

//go:noescape
func runKernel(k kernel, dst, a, b *byte, bytes int)

// kernelFor returns the kernel for an operator on T, or noKernel.
func kernelFor[T Reducible](kind Kind) kernel {
	size, float := elem.Size[T](), IsFloat[T]()
	switch {
	case IsComplex[T]() && kind == Sum: // the real and imaginary parts are added separately
		return addFloat32 + kernel(size/16)
	case IsComplex[T]():
	case float && kind == Sum:
		return addFloat32 + kernel(size/8)
	case float && kind == Prod:
		return mulFloat32 + kernel(size/8)
	case float && kind == Min:
		return minFloat32 + kernel(size/8)
	case float && kind == Max:
		return maxFloat32 + kernel(size/8)
	case float:
	case kind == Sum:
		return [...]kernel{1: addInt8, 2: addInt16, 4: addInt32, 8: addInt64}[size]
	case (kind == Min || kind == Max) && numberKind[T]() == reflect.Int32:
		return minInt32 + kernel(kind-Min)
	case kind >= BitAnd && kind <= BitXor:
		return and + kernel(kind-BitAnd)
	}
	return noKernel
}

// applyVectors applies the operator to a prefix of the slices, and returns the prefix's length in elements.
func applyVectors[T Reducible](kind Kind, dst, a, b []T) int {
	// Assembly cannot be preempted, so each call is kept short enough not to delay the garbage collector.
	const longest = 1 << 20
	bytes, k := len(dst)*elem.Size[T]()/vectorStep*vectorStep, kernelFor[T](kind)
	if !useVectors || k == noKernel {
		return 0
	}
	for at := 0; at < bytes; at += longest {
		runKernel(k, &elem.Bytes(dst)[at], &elem.Bytes(a)[at], &elem.Bytes(b)[at], min(longest, bytes-at))
	}
	return bytes / elem.Size[T]()
}
