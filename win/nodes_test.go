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

// tryLoad loads a table of the length that each node's loader gives, and closes it.
func tryLoad[T any](ctx context.Context, c *comm.Comm, length int) error {
	table, err := win.Load(ctx, c, func(_ context.Context, alloc win.Alloc[T]) error {
		_, err := alloc(length)
		return err
	})
	if err != nil {
		return err
	}
	return table.Close()
}

func tryLoadOnce[T any](ctx context.Context, c *comm.Comm, length int) error {
	table, err := win.LoadOnce(ctx, c, length, func([]T) error { return nil })
	if err != nil {
		return err
	}
	return table.Close()
}

func TestTablesMustHaveOneLayoutAndLengthOnAllNodes(t *testing.T) {
	type try func(context.Context, *comm.Comm, int) error
	type point struct{ X, Y float64 }
	cases := []struct {
		loads     [2]try // by node
		lengths   [2]int
		complaint string
	}{
		{[2]try{tryLoad[int], tryLoad[int]}, [2]int{3, 0}, "its length is 0, but that of rank 0 is 3"},
		{[2]try{tryLoadOnce[int], tryLoadOnce[int]}, [2]int{3, 4}, "SplitShared"},
		{[2]try{tryLoad[int], tryLoadOnce[int]}, [2]int{3, 4}, "its length is 4"},
		{[2]try{tryLoad[int], tryLoad[float64]}, [2]int{3, 3}, "its element type is float64, but that of rank 0 is int64"},
		{[2]try{tryLoad[int], tryLoadOnce[int64]}, [2]int{3, 3}, ""},
		{[2]try{tryLoad[point], tryLoad[[2]float64]}, [2]int{3, 3}, ""},
	}
	commtest.Job{Ranks: 4, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		neighbours, err := world.SplitShared(ctx)
		if err != nil {
			return err
		}
		node := world.Node(world.Rank())
		for i, c := range cases {
			err := c.loads[node](ctx, world, c.lengths[node])
			failure, failed := errors.AsType[*win.RankError](err)
			refused := failed && failure.Rank == 2 && strings.Contains(err.Error(), c.complaint)
			if c.complaint == "" && err != nil || c.complaint != "" && !refused {
				t.Errorf("case %d: rank %d got %v", i, world.Rank(), err)
			}
			if err := c.loads[node](ctx, neighbours, c.lengths[node]); err != nil {
				return err
			}
		}
		return nil
	})
}
