package hangs

import (
	"context"

	"github.com/onecopy-hpc/onecopy/comm"
)

// skipExchange deadlocks: one rank leaves out a halo exchange, and goes on to the Barrier that follows it.
func skipExchange(ctx context.Context, world *comm.Comm, odd int) error {
	grid, err := comm.NewGrid(ctx, world, []int{0}, nil)
	if err != nil {
		return err
	}
	halo, err := comm.NewHalo[int](grid, []int{3}, 1)
	if err == nil && world.Rank() != odd {
		err = halo.Exchange(ctx, make([]int, 3))
	}
	if err != nil {
		return err
	}
	return world.Barrier(ctx)
}
