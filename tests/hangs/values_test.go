package hangs

import (
	"context"

	"github.com/onecopy-hpc/onecopy/comm"
)

// valueCycle deadlocks three ranks that have no receive budget, each in another call on values.
func valueCycle(ctx context.Context, world *comm.Comm, tag int) (err error) {
	switch world.Rank() {
	case 0:
		err = comm.SendValue(ctx, world, "first", 1, tag)
	case 1:
		_, _, err = comm.RecvValue[string](ctx, world, 2, tag)
	default:
		_, err = comm.BcastValue(ctx, world, "", 0)
	}
	return err
}
