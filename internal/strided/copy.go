package strided

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Copy copies one subarray to another of the same Size, in the order of their packed forms. They may overlap.
func Copy(dst []byte, to *Layout, src []byte, from *Layout) {
	switch {
	case to.size != from.size:
		panic("strided: the subarrays differ in size")
	case mayOverlap(dst, to, src, from):
		copyByBlocks(dst, to, src, from)
	case to.IsContiguous():
		from.Pack(to.Span(dst), src, 0)
	case from.IsContiguous():
		to.Unpack(dst, from.Span(src), 0)
	case areAlike(to.loops(), from.loops()):
		copyAlike(to.Span(dst), to.loops(), from.Span(src), from.loops(), to.size)
	default:
		copyByBlocks(dst, to, src, from)
	}
}

// mayOverlap reports false only if two subarrays have no byte in common. It does so for opposite faces of one array,
// though each lies in the other's gaps.
func mayOverlap(dst []byte, to *Layout, src []byte, from *Layout) bool {
	dstSpan, srcSpan := to.Span(dst), from.Span(src)
	if !elem.Overlap(dstSpan, srcSpan) {
		return false
	}
	if to.IsContiguous() || !slices.Equal(to.loops(), from.loops()) {
		return true
	}
	// In a row-major array every stride is a multiple of the innermost. So all runs of a subarray start equally far into such a step.
	innermost := to.inline[0]
	distance := max(elem.Address(dstSpan), elem.Address(srcSpan)) - min(elem.Address(dstSpan), elem.Address(srcSpan))
	shift := int(distance) % innermost.stride
	return shift < innermost.packed || shift > innermost.stride-innermost.packed
}

// areAlike reports whether the loops of two subarrays differ only in their strides.
func areAlike(a, b []loop) bool {
	return slices.EqualFunc(a, b, func(a, b loop) bool { return a.packed == b.packed })
}

// copyAlike copies so many bytes between subarrays whose loops are alike.
func copyAlike(dst []byte, to []loop, src []byte, from []loop, bytes int) {
	outer := len(to) - 1
	step := to[outer].packed
	if outer == 0 {
		copyRuns(dst, to[0].stride, src, from[0].stride, step, bytes/step)
		return
	}
	for i := range bytes / step {
		copyAlike(dst[i*to[outer].stride:], to[:outer], src[i*from[outer].stride:], from[:outer], step)
	}
}

// blockSize is how much of the packed form copyByBlocks holds at a time.
const blockSize = 4 * size.KiB

// copyByBlocks packs and unpacks one block after another, in an order that reads each byte before it is overwritten.
//
// Addresses rise with the position in the packed form, on both sides. So if the first byte of a block moves up, neither this
// block nor a later one overwrites the source of an earlier one, and they go first. Otherwise the reverse holds.
func copyByBlocks(dst []byte, to *Layout, src []byte, from *Layout) {
	movesUp := func(position int) bool {
		return elem.Address(dst[to.offsetOf(position):]) > elem.Address(src[from.offsetOf(position):])
	}
	var scratch [blockSize]byte
	for first := 0; first < to.size; {
		last := first
		for last+blockSize < to.size && movesUp(last+blockSize) {
			last += blockSize
		}
		for position := last; position >= first; position -= blockSize {
			block := scratch[:min(blockSize, to.size-position)]
			from.Pack(block, src, position)
			to.Unpack(dst, block, position)
		}
		first = last + blockSize
	}
}
