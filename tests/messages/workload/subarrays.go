package workload

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// Subarrays moves most of a square matrix with so many rows: by a message from rank 0 to rank 1, and then by a Get and a Put
// from rank 0, each of which moves it one column on. It reports the larger peak of the two ranks.
var Subarrays = Define("subarrays", func(ctx context.Context, world *comm.Comm, rows int) (Memory, error) {
	matrix := make([]int32, rows*rows)
	for i := range matrix {
		matrix[i] = int32(i * (1 - 2*world.Rank()))
	}
	block := func(column int) comm.Subarray {
		return comm.Subarray{Shape: []int{rows, rows}, Start: []int{0, column}, Size: []int{rows, rows - 3}}
	}
	w, err := rma.Create(ctx, world, matrix)
	if err != nil {
		return Memory{}, err
	}
	defer w.Close()
	meter := StartMeter()
	if world.Rank() == 0 {
		err = errors.Join(comm.SendSubarray(ctx, world, matrix, block(0), 1, 0), w.Fence(ctx),
			w.GetSubarray(ctx, matrix, block(2), 1, 0, block(1)), w.PutSubarray(ctx, matrix, block(2), 1, 0, block(3)))
	} else {
		_, err = comm.RecvSubarray(ctx, world, matrix, block(1), 0, 0)
		err = errors.Join(err, w.Fence(ctx))
	}
	if err := errors.Join(err, w.Free(ctx)); err != nil {
		return Memory{}, err
	}
	peak := []int{meter.Read().Peak}
	for row := range rows {
		for column, got := range matrix[row*rows+2+world.Rank():][:rows-3] {
			if got != int32(row*rows+column) {
				return Memory{}, fmt.Errorf("row %d has %d in column %d of the block", row, got, column)
			}
		}
	}
	err = comm.Allreduce(ctx, world, peak, peak, comm.Max)
	return Memory{Peak: peak[0]}, err
})
