package hangs

import (
	"context"

	"github.com/onecopy-hpc/onecopy/comm"
)

// wrongColumnTag deadlocks: rank 0 sends a long column on one tag, and rank 1 waits for it on another.
func wrongColumnTag(ctx context.Context, world *comm.Comm, rows int) error {
	matrix := make([]float64, 2*rows)
	column := comm.Subarray{Shape: []int{rows, 2}, Start: []int{0, 1}, Size: []int{rows, 1}}
	if world.Rank() == 0 {
		return comm.SendSubarray(ctx, world, matrix, column, 1, 5)
	}
	_, err := comm.RecvSubarray(ctx, world, matrix, column, 0, 6)
	return err
}
