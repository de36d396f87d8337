package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/strided"
)

// Subarray is a rectangular block of an array that is stored in a slice in row-major order, so that the last index varies
// fastest. Each field has one number for each dimension. Column 2 of a matrix of 4 rows and 6 columns is
//
//	Subarray{Shape: []int{4, 6}, Start: []int{0, 2}, Size: []int{4, 1}}
type Subarray struct {
	Shape []int // the lengths of the whole array. Their product is the length of the slice
	Start []int // the indices of the block's first element
	Size  []int // the lengths of the block. If one is 0, the block is empty
}

// SendSubarray is Send for a block of the array in data. The message has the block's elements in row-major order, so any
// receive can take it: one into a plain slice, or into a subarray of another shape. The block is packed piece by piece
// as it travels, and is never copied whole.
func SendSubarray[T any](ctx context.Context, c *Comm, data []T, part Subarray, dst, tag int) error {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return err
	}
	var layout strided.Layout
	if err := layout.InitWithin((*strided.Subarray)(&part), len(data), datatype.Size()); err != nil {
		return err
	}
	if race.Enabled {
		layout.ForEachRun(elem.Bytes(data), layout.Size(), race.ReadBuffer)
	}
	return c.group.SendSubarray(ctx, c.messages, typedBuffer(data, datatype), layout, dst, tag)
}

// RecvSubarray is Recv into a block of the array in data, which the message fills in row-major order. It takes a plain
// slice as well as a subarray, and a message that is shorter than the block. It touches no element outside the block,
// so other goroutines may use those meanwhile.
func RecvSubarray[T any](ctx context.Context, c *Comm, data []T, part Subarray, src, tag int) (Status, error) {
	if mappings.IsReadOnly(elem.Bytes(data)) {
		return Status{}, mappings.ErrReadOnly
	}
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return Status{}, err
	}
	var layout strided.Layout
	if err := layout.InitWithin((*strided.Subarray)(&part), len(data), datatype.Size()); err != nil {
		return Status{}, err
	}
	status, err := c.group.RecvSubarray(ctx, c.messages, typedBuffer(data, datatype), layout, src, tag)
	if race.Enabled && err == nil {
		layout.ForEachRun(elem.Bytes(data), status.Count*datatype.Size(), race.WriteBuffer)
	}
	return status, err
}
