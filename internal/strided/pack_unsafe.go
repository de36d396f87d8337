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
	for d, s := 0, 0; count > 0; count-- {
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
