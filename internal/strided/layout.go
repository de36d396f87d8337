// Package strided describes where the elements of a subarray lie, and packs and unpacks any range of their bytes.
package strided

import (
	"math"
	"math/bits"
	"slices"
)

// Subarray is a block of a row-major array. Package comm has the public form.
type Subarray struct{ Shape, Start, Size []int }

// Layout is a checked Subarray, as runs of bytes within its array. The packed form of a subarray is these runs one
// after another. A Layout does not refer to the slices of its Subarray, and may be copied. The zero one is empty.
type Layout struct {
	first, end int // the offsets in the array of the first byte, and of the byte after the last
	size       int // the bytes of the packed form
	arrayLen   int // the elements of the whole array

	// The loops that visit the runs, from the innermost outwards. A contiguous subarray has none.
	// The first few are inline, so that the usual subarray needs no allocation.
	depth  int
	inline [4]loop
	spill  []loop // all of the loops, if they do not fit inline
}

// loop is one of the nested loops over a subarray. Each of its steps moves stride bytes in the array, and packed bytes
// in the packed form. So the innermost loop's packed is the length of a run.
type loop struct{ stride, packed int }

// Describe returns the layout of a subarray whose elements have elemSize bytes. The caller checks ArrayLen against its array.
func Describe(part Subarray, elemSize int) (l Layout, err error) {
	err = l.Init(&part, elemSize)
	return l, err
}

// InitWithin is Init that also checks the length of the array.
func (l *Layout) InitWithin(part *Subarray, arrayLen, elemSize int) error {
	err := l.Init(part, elemSize)
	if err == nil && l.arrayLen != arrayLen {
		return part.lengthError(l.arrayLen, arrayLen)
	}
	return err
}

// Init is Describe into a zero Layout, since copying the two structs would be a good part of a short message's cost.
// After an error the Layout must not be used.
func (l *Layout) Init(part *Subarray, elemSize int) error {
	shape, starts, sizes := part.Shape, part.Start, part.Size
	if len(shape) == 0 || len(starts) != len(shape) || len(sizes) != len(shape) {
		return part.dimensionsError()
	}
	arrayLen, size := 1, elemSize
	first, extent := 0, elemSize
	stride := elemSize     // the bytes between neighbours in the array, in dimension d
	nextStride := elemSize // the stride at which a dimension merely continues the latest loop, or the run
	for d := len(shape) - 1; d >= 0; d-- {
		length, start, count := shape[d], starts[d], sizes[d]
		overflow, outerStride := bits.Mul64(uint64(stride), uint64(max(length, 1)))
		if length|start|count < 0 || count > length-start || overflow != 0 || outerStride > math.MaxInt {
			return part.rangeError(d)
		}
		if count > 1 {
			if stride != nextStride {
				l.addLoop(loop{stride: stride, packed: size})
			}
			nextStride = stride * count
		}
		first += start * stride
		extent += (count - 1) * stride
		size *= count
		arrayLen *= length
		stride = int(outerStride)
	}
	if size == 0 {
		*l = Layout{arrayLen: arrayLen}
	} else {
		l.first, l.end, l.size, l.arrayLen = first, first+extent, size, arrayLen
	}
	return nil
}

// InitWhole makes a zero Layout describe all of an array that exists, so that its size cannot overflow.
func (l *Layout) InitWhole(arrayLen, elemSize int) {
	l.end, l.size, l.arrayLen = arrayLen*elemSize, arrayLen*elemSize, arrayLen
}

func (l *Layout) addLoop(outer loop) {
	switch {
	case l.depth < len(l.inline):
		l.inline[l.depth] = outer
	case l.depth == len(l.inline):
		l.spill = append(slices.Clone(l.inline[:]), outer)
	default:
		l.spill = append(l.spill, outer)
	}
	l.depth++
}

func (l *Layout) loops() []loop {
	if l.spill != nil {
		return l.spill
	}
	return l.inline[:l.depth]
}

// Size returns the number of bytes in the subarray.
func (l *Layout) Size() int { return l.size }

// ArrayLen returns the number of elements in the whole array.
func (l *Layout) ArrayLen() int { return l.arrayLen }

// IsContiguous reports whether the subarray has no gaps, so that Span is its packed form.
func (l *Layout) IsContiguous() bool { return l.depth == 0 }

// First returns the offset in the array of the subarray's first byte.
func (l *Layout) First() int { return l.first }

// Span returns the bytes of the array from the subarray's first to its last.
func (l *Layout) Span(array []byte) []byte { return array[l.first:l.end] }

// offsetOf returns where in the array a byte of the packed form lies.
func (l *Layout) offsetOf(position int) int {
	offset := l.first
	for _, outer := range slices.Backward(l.loops()) {
		offset += position / outer.packed * outer.stride
		position %= outer.packed
	}
	return offset + position
}

// runLength returns the bytes in each run.
func (l *Layout) runLength() int {
	if l.IsContiguous() {
		return l.size
	}
	return l.inline[0].packed
}

// ForEachRun calls visit with the parts of the array that hold the first n bytes of the packed form.
func (l *Layout) ForEachRun(array []byte, n int, visit func(run []byte)) {
	for position := 0; position < n; position += l.runLength() {
		visit(array[l.offsetOf(position):][:min(l.runLength(), n-position)])
	}
}
