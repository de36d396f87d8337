package win_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/win"
)

func TestEachNodeLoadsOnceAndAnyNodesFailureIsEverybodys(t *testing.T) {
	var loads atomic.Int32
	commtest.Job{Ranks: 5, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		_, err := win.LoadOnce(ctx, world, 10, func([]int) error {
			if world.Rank() == 3 {
				return errors.New("no luck")
			}
			return nil
		})
		if failure, ok := errors.AsType[*win.RankError](err); !ok || failure.Rank != 3 || !strings.Contains(err.Error(), "no luck") {
			t.Errorf("rank %d got %v", world.Rank(), err)
		}
		table, err := win.LoadOnce(ctx, world, 10, func(data []int) error {
			loads.Add(1)
			data[9] = world.Rank()
			return nil
		})
		if err != nil {
			return err
		}
		if loader := table.Data()[9]; loader != 3*world.Node(world.Rank()) {
			t.Errorf("rank %d has the table of rank %d", world.Rank(), loader)
		}
		if _, err := win.AllocateShared[int](ctx, world, 1); err == nil || !strings.Contains(err.Error(), "SplitShared") {
			t.Errorf("a window across nodes gave %v", err)
		}
		return table.Close()
	})
	if loads.Load() != 2 {
		t.Errorf("%d loads on 2 nodes", loads.Load())
	}
}
