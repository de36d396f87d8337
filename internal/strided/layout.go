// Package strided describes where the elements of a subarray lie, and packs and unpacks any range of their bytes.
package strided

import (
	"errors"
	"fmt"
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

// New returns the layout of a subarray in an array of arrayLen elements of elemSize bytes each.
func New(part Subarray, arrayLen, elemSize int) (Layout, error) {
	l, err := Describe(part, elemSize)
	if err == nil && l.arrayLen != arrayLen {
		err = fmt.Errorf("subarray: an array of Shape %s has %d elements, but the slice has %d", format(part.Shape), l.arrayLen, arrayLen)
	}
	return l, err
}

// Describe is New for a caller that checks ArrayLen itself.
func Describe(part Subarray, elemSize int) (l Layout, err error) {
	l.arrayLen, err = part.check(elemSize)
	if err != nil {
		return Layout{}, err
	}
	l.size = elemSize
	stride := elemSize     // the bytes between neighbours in the array, in dimension d
	nextStride := elemSize // the stride at which a dimension merely continues the latest loop, or the run
	last := 0              // the distance from the first element to the last
	for d := len(part.Shape) - 1; d >= 0; d-- {
		count := part.Size[d]
		if count == 0 {
			return Layout{arrayLen: l.arrayLen}, nil
		}
		if count > 1 {
			if stride != nextStride {
				l.addLoop(loop{stride: stride, packed: l.size})
			}
			nextStride = stride * count
		}
		l.first += part.Start[d] * stride
		last += (count - 1) * stride
		l.size *= count
		stride *= part.Shape[d]
	}
	l.end = l.first + last + elemSize
	return l, nil
}

// Whole returns the layout of all of an array that exists, so that its size cannot overflow.
func Whole(arrayLen, elemSize int) Layout {
	return Layout{end: arrayLen * elemSize, size: arrayLen * elemSize, arrayLen: arrayLen}
}

// check returns the number of elements in the whole array, or what is wrong with the subarray.
func (part Subarray) check(elemSize int) (arrayLen int, err error) {
	if len(part.Start) != len(part.Shape) || len(part.Size) != len(part.Shape) {
		return 0, fmt.Errorf("subarray: Shape, Start and Size need one number for each dimension, but have %d, %d and %d",
			len(part.Shape), len(part.Start), len(part.Size))
	}
	if len(part.Shape) == 0 {
		return 0, errors.New("subarray: Shape has no dimensions")
	}
	arrayLen = 1
	bytes := uint64(elemSize) // of the array without its dimensions of length 0
	for d, length := range part.Shape {
		start, size := part.Start[d], part.Size[d]
		if length < 0 || start < 0 || size < 0 {
			return 0, fmt.Errorf("subarray: dimension %d has Shape %d, Start %d and Size %d, and none may be negative", d, length, start, size)
		}
		if size > length-start {
			return 0, fmt.Errorf("subarray: in dimension %d, Start %d and Size %d reach past Shape %d", d, start, size, length)
		}
		var overflow uint64
		overflow, bytes = bits.Mul64(bytes, uint64(max(length, 1)))
		if overflow != 0 || bytes > math.MaxInt {
			return 0, fmt.Errorf("subarray: an array of Shape %s has more bytes than an int can count", format(part.Shape))
		}
		arrayLen *= length
	}
	return arrayLen, nil
}

// format prints a copy of numbers. Passing them to fmt would move every caller's slices to the heap.
func format(numbers []int) string { return fmt.Sprint(slices.Clone(numbers)) }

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
