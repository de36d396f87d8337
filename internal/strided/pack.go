package strided

import "github.com/onecopy-hpc/onecopy/internal/cpu"

// direction says which way bytes move between an array and the packed form.
type direction bool

const (
	packing   direction = true
	unpacking direction = false
)

// Pack fills packed from the array, with the bytes of the packed form that start at offset.
func (l *Layout) Pack(packed, array []byte, offset int) { l.move(packing, array, packed, offset) }

// Unpack writes packed to the array, as the bytes of the packed form that start at offset.
func (l *Layout) Unpack(array, packed []byte, offset int) { l.move(unpacking, array, packed, offset) }

func (l *Layout) move(way direction, array, packed []byte, offset int) {
	if offset < 0 || len(packed) > l.size-offset {
		panic("strided: the range is outside the subarray")
	}
	if l.IsContiguous() {
		way.copy(l.Span(array)[offset:], packed)
	} else if len(packed) > 0 {
		way.walk(l.loops(), l.Span(array), packed, offset)
	}
}

// copy moves as many bytes as both slices have, and returns their number.
func (way direction) copy(array, packed []byte) int {
	if way == packing {
		return cpu.Copy(packed, array)
	}
	return cpu.Copy(array, packed)
}

// walk moves all of packed. The array starts at the first step of the outermost loop, and packed starts skip bytes after it.
func (way direction) walk(loops []loop, array, packed []byte, skip int) {
	outer, inner := loops[len(loops)-1], loops[:len(loops)-1]
	at := 0
	if skip > 0 {
		at = skip / outer.packed * outer.stride
		skip %= outer.packed
	}
	for len(packed) > 0 {
		n := min(len(packed), outer.packed-skip)
		steps := 1
		switch {
		case len(inner) > 0:
			way.walk(inner, array[at:], packed[:n], skip)
		case n < outer.packed:
			way.copy(array[at+skip:], packed[:n])
		default:
			steps = len(packed) / n
			way.copyRuns(array[at:], packed, outer, steps)
		}
		packed = packed[steps*n:]
		at += steps * outer.stride
		skip = 0
	}
}

// copyRuns moves whole runs, for a number of steps of the innermost loop.
func (way direction) copyRuns(array, packed []byte, innermost loop, steps int) {
	run := innermost.packed
	if way == packing {
		copyRuns(packed, run, array, innermost.stride, run, steps)
	} else {
		copyRuns(array, innermost.stride, packed, run, run, steps)
	}
}

// maxRunWithoutCall is the length beyond which the wider moves of copy make up for its call.
const maxRunWithoutCall = 128

// copyRuns copies count runs of a length, which lie a stride apart on each side. A call of copy costs more than moving
// a short run, so those are moved as values of a fixed size.
func copyRuns(dst []byte, dstStride int, src []byte, srcStride, length, count int) {
	switch {
	case length == 8:
		copyValues[[8]byte](dst, dstStride, src, srcStride, count)
	case length == 4:
		copyValues[[4]byte](dst, dstStride, src, srcStride, count)
	case length == 16:
		copyValues[[16]byte](dst, dstStride, src, srcStride, count)
	case length == 1:
		copyValues[[1]byte](dst, dstStride, src, srcStride, count)
	case length < 4:
		copyEnds[[2]byte](dst, dstStride, src, srcStride, length, count)
	case length < 8:
		copyEnds[[4]byte](dst, dstStride, src, srcStride, length, count)
	case length < 16:
		copyEnds[[8]byte](dst, dstStride, src, srcStride, length, count)
	case length <= 32:
		copyEnds[[16]byte](dst, dstStride, src, srcStride, length, count)
	case length <= maxRunWithoutCall:
		copyChunks(dst, dstStride, src, srcStride, length, count)
	default:
		for i := range count {
			cpu.Copy(dst[i*dstStride:][:length], src[i*srcStride:][:length])
		}
	}
}
