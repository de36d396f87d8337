package reduce

import (
	"golang.org/x/sys/cpu"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// vectorStep is the bytes that a kernel takes at a time.
const vectorStep = 128

var useVectors = cpu.X86.HasAVX2

// kernel numbers the loops in vector_amd64.s.
type kernel int

const (
	noKernel kernel = iota
	addFloat32
	addFloat64
	mulFloat32
	mulFloat64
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

// kernelFor has none for a floating-point Min or Max, since the instructions treat NaN and zeros otherwise than Go.
func kernelFor[T Number](kind Kind) kernel {
	size, float := elem.Size[T](), IsFloat[T]()
	switch {
	case float && kind == Sum:
		return addFloat32 + kernel(size/8)
	case float && kind == Prod:
		return mulFloat32 + kernel(size/8)
	case float:
	case kind == Sum:
		return [...]kernel{1: addInt8, 2: addInt16, 4: addInt32, 8: addInt64}[size]
	case (kind == Min || kind == Max) && size == 4 && T(0)-1 < 0:
		return minInt32 + kernel(kind-Min)
	case kind >= BitAnd && kind <= BitXor:
		return and + kernel(kind-BitAnd)
	}
	return noKernel
}

// applyVectors does as many elements as it can, from the start, and returns how many.
func applyVectors[T Number](kind Kind, dst, a, b []T) int {
	// Assembly cannot be preempted, so one call must not hold up the collector for long.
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
