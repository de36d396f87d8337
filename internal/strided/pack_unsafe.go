package strided

import "unsafe"

// value is a run that the compiler moves with one load and one store, at any alignment.
type value interface {
	[1]byte | [2]byte | [4]byte | [8]byte | [16]byte
}

// firstRun returns the address of b, after checking that b holds count runs. The loops below then need no bounds checks.
func firstRun(b []byte, stride, length, count int) unsafe.Pointer {
	_ = b[(count-1)*stride+length-1]
	return unsafe.Pointer(unsafe.SliceData(b))
}

// copyValues is copyRuns for runs of one V.
func copyValues[V value](dst []byte, dstStride int, src []byte, srcStride, count int) {
	var v V
	to, from := firstRun(dst, dstStride, len(v), count), firstRun(src, srcStride, len(v), count)
	d, s := 0, 0
	// The compiler does not unroll loops, and one value for each step would leave the CPU's load and store units half idle.
	for ; count >= 4; count -= 4 {
		nextTo, nextFrom := unsafe.Add(to, d), unsafe.Add(from, s)
		*(*V)(nextTo) = *(*V)(nextFrom)
		*(*V)(unsafe.Add(nextTo, dstStride)) = *(*V)(unsafe.Add(nextFrom, srcStride))
		*(*V)(unsafe.Add(nextTo, 2*dstStride)) = *(*V)(unsafe.Add(nextFrom, 2*srcStride))
		*(*V)(unsafe.Add(nextTo, 3*dstStride)) = *(*V)(unsafe.Add(nextFrom, 3*srcStride))
		d += 4 * dstStride
		s += 4 * srcStride
	}
	for ; count > 0; count-- {
		*(*V)(unsafe.Add(to, d)) = *(*V)(unsafe.Add(from, s))
		d += dstStride
		s += srcStride
	}
}

// copyEnds is copyRuns for runs of one to two times the size of V. It moves a V at each end of a run, and these may overlap.
func copyEnds[V value](dst []byte, dstStride int, src []byte, srcStride, length, count int) {
	var v V
	to, from := firstRun(dst, dstStride, length, count), firstRun(src, srcStride, length, count)
	tail := length - len(v)
	for d, s := 0, 0; count > 0; count-- {
		*(*V)(unsafe.Add(to, d)) = *(*V)(unsafe.Add(from, s))
		*(*V)(unsafe.Add(to, d+tail)) = *(*V)(unsafe.Add(from, s+tail))
		d += dstStride
		s += srcStride
	}
}

// chunkSize is how much copyChunks moves in one step.
const chunkSize = 32

// copyChunks is copyRuns for runs of more than chunkSize bytes. The last chunk of a run may overlap the one before.
func copyChunks(dst []byte, dstStride int, src []byte, srcStride, length, count int) {
	to, from := firstRun(dst, dstStride, length, count), firstRun(src, srcStride, length, count)
	tail := length - chunkSize
	for i := range count {
		runTo, runFrom := unsafe.Add(to, i*dstStride), unsafe.Add(from, i*srcStride)
		for at := 0; at < tail; at += chunkSize {
			copyChunk(unsafe.Add(runTo, at), unsafe.Add(runFrom, at))
		}
		copyChunk(unsafe.Add(runTo, tail), unsafe.Add(runFrom, tail))
	}
}

// copyChunk moves two halves, since the compiler would call memmove for a longer value.
func copyChunk(to, from unsafe.Pointer) {
	dst, src := (*[2][chunkSize / 2]byte)(to), (*[2][chunkSize / 2]byte)(from)
	dst[0] = src[0]
	dst[1] = src[1]
}
