package win

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// The test changes a package variable, so no other test may run beside it.
func TestAWindowIsHandedOverWhereProcDoesNotLeadToItsOwner(t *testing.T) {
	defer func(own int) { pid = own }(pid)
	pid = 1 << 30 // what another pid namespace amounts to
	commtest.Job{Ranks: 3}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		w, err := AllocateShared[int](ctx, world, 1)
		if err != nil {
			return err
		}
		defer w.Close()
		w.Local()[0] = 1 + world.Rank()
		if err := w.Fence(ctx); err != nil {
			return err
		}
		if !slices.Equal(w.All(), []int{1, 2, 3}) {
			return fmt.Errorf("the window holds %v", w.All())
		}
		return w.Free(ctx)
	})
}
