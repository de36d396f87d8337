package strided

import (
	"errors"
	"fmt"
	"slices"
)

func (part *Subarray) dimensionsError() error {
	if len(part.Shape)+len(part.Start)+len(part.Size) == 0 {
		return errors.New("subarray: Shape has no dimensions")
	}
	return fmt.Errorf("subarray: Shape, Start and Size need one number for each dimension, but have %d, %d and %d",
		len(part.Shape), len(part.Start), len(part.Size))
}

// rangeError says what is wrong in a dimension that Init has refused.
func (part *Subarray) rangeError(d int) error {
	length, start, size := part.Shape[d], part.Start[d], part.Size[d]
	switch {
	case length < 0 || start < 0 || size < 0:
		return fmt.Errorf("subarray: dimension %d has Shape %d, Start %d and Size %d, and none may be negative", d, length, start, size)
	case size > length-start:
		return fmt.Errorf("subarray: in dimension %d, Start %d and Size %d reach past Shape %d", d, start, size, length)
	}
	return fmt.Errorf("subarray: an array of Shape %s has more bytes than an int can count", part.formatShape())
}

func (part *Subarray) lengthError(arrayLen, sliceLen int) error {
	return fmt.Errorf("subarray: an array of Shape %s has %d elements, but the slice has %d", part.formatShape(), arrayLen, sliceLen)
}

// formatShape prints a copy of Shape. Passing Shape itself to fmt would move every caller's slices to the heap.
func (part *Subarray) formatShape() string { return fmt.Sprint(slices.Clone(part.Shape)) }
