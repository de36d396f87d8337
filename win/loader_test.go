package win_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/win"
)

// checkBcast fails unless the next broadcast on c delivers what rank 0 gives it.
func checkBcast(ctx context.Context, c *comm.Comm) error {
	value := []int{7 + c.Rank()}
	if err := comm.Bcast(ctx, c, value, 0); err != nil || value[0] != 7 {
		return errors.Join(fmt.Errorf("a broadcast of 7 gave %d", value[0]), err)
	}
	return nil
}

func TestCollectiveInALoaderIsAnErrorThatLeavesCommunicatorsInStep(t *testing.T) {
	commtest.Job{Ranks: 4, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		node, err := world.SplitShared(ctx)
		if err != nil {
			return err
		}
		var w *win.Window[int]
		for i, fill := range []func([]int) error{
			func(data []int) error { return comm.Bcast(ctx, world, data, 0) },
			func(data []int) error { return comm.Bcast(ctx, node, data, 0) },
			func([]int) error { return w.Fence(ctx) },
			func([]int) error { return tryLoad[int](ctx, world, 1) },
			func([]int) error { _, err := world.Shrink(ctx); return err },
			func([]int) error { return w.Free(ctx) },
		} {
			for _, on := range []*comm.Comm{world, node} {
				w, err = win.AllocateShared[int](ctx, node, 1)
				if err != nil {
					return err
				}
				_, err := win.LoadOnce(ctx, on, 1, fill)
				if _, ok := errors.AsType[*win.RankError](err); !ok || !strings.Contains(err.Error(), "loader cannot call") {
					t.Errorf("loader %d: rank %d got %v", i, world.Rank(), err)
				}
				if err := errors.Join(w.Close(), checkBcast(ctx, world), checkBcast(ctx, node)); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// A program that fails with two ranks on a node must not pass its tests with one.
func TestCollectiveOnTheLoadsCommunicatorIsRefusedOnAnyGoroutineAndPlacement(t *testing.T) {
	commtest.Job{Ranks: 2, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		_, err := win.LoadOnce(ctx, world, 1, func([]int) error {
			outcome := make(chan error)
			go func() { outcome <- world.Barrier(ctx) }()
			return <-outcome
		})
		if err == nil || !strings.Contains(err.Error(), "loader cannot call") {
			t.Errorf("rank %d got %v", world.Rank(), err)
		}
		return checkBcast(ctx, world)
	})
}

func TestCollectiveOnAnotherCommunicatorIsRefusedOnALoadersGoroutine(t *testing.T) {
	commtest.Run(t, 2, func(ctx context.Context, world *comm.Comm) error {
		node, err := world.SplitShared(ctx)
		if err != nil {
			return err
		}
		_, err = win.LoadOnce(ctx, node, 1, func(data []int) error {
			outcome := make(chan error)
			go func() {
				go func() { outcome <- comm.Bcast(ctx, world, data, 0) }()
			}()
			return <-outcome
		})
		if err == nil || !strings.Contains(err.Error(), "loader cannot call") {
			t.Errorf("rank %d got %v", world.Rank(), err)
		}
		return checkBcast(ctx, world)
	})
}

func TestLoadersMayBroadcastAmongThemselves(t *testing.T) {
	commtest.Job{Ranks: 4, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		firstOnNode, err := world.Split(ctx, world.Rank()%2, 0)
		if err != nil {
			return err
		}
		table, err := win.LoadOnce(ctx, world, 1, func(data []int) error {
			data[0] = 42 + world.Rank()
			return comm.Bcast(ctx, firstOnNode, data, 0)
		})
		if err != nil {
			return err
		}
		if table.Data()[0] != 42 {
			t.Errorf("rank %d has %v", world.Rank(), table.Data())
		}
		return table.Close()
	})
}

func TestOtherGoroutinesRunCollectivesDuringALoad(t *testing.T) {
	commtest.Run(t, 2, func(ctx context.Context, world *comm.Comm) error {
		other, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		loading := make(chan struct{})
		var background sync.WaitGroup
		var backgroundErr error
		background.Go(func() {
			if world.Rank() == 0 {
				<-loading
			}
			backgroundErr = tryLoad[int](ctx, other, 1)
		})
		table, err := win.LoadOnce(ctx, world, 1, func([]int) error {
			close(loading)
			background.Wait()
			return nil
		})
		if err != nil {
			return err
		}
		background.Wait()
		return errors.Join(backgroundErr, table.Close())
	})
}

func TestCollectiveInTheLoaderOfANamedTableIsAnError(t *testing.T) {
	name := rand.Text()
	commtest.Run(t, 3, func(ctx context.Context, world *comm.Comm) error {
		_, err := win.LoadNamed(ctx, name, func(ctx context.Context, alloc win.Alloc[int]) error {
			data, err := alloc(1)
			return errors.Join(err, comm.Bcast(ctx, world, data, world.Rank()))
		})
		if err == nil || !strings.Contains(err.Error(), "loader cannot call") {
			t.Errorf("rank %d got %v", world.Rank(), err)
		}
		return checkBcast(ctx, world)
	})
}
