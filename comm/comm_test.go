package comm_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

func TestSplitOrdersByKeyAndKeepsMessagesApart(t *testing.T) {
	commtest.Run(t, 7, func(ctx context.Context, world *comm.Comm) error {
		color := world.Rank() % 2
		if world.Rank() == 6 {
			color = comm.Undefined
		}
		half, err := world.Split(ctx, color, -world.Rank())
		if err != nil || half == nil {
			if (half == nil) != (color == comm.Undefined) {
				t.Errorf("rank %d got no communicator", world.Rank())
			}
			return err
		}
		defer half.Close()
		members := make([]int, 3)
		if err := comm.Allgather(ctx, half, []int{world.Rank()}, members); err != nil {
			return err
		}
		if want := []int{4 + color, 2 + color, color}; !slices.Equal(members, want) {
			t.Errorf("the members are %v; want %v", members, want)
		}
		if rank, ok := half.Translate(half.Rank(), world); !ok || rank != world.Rank() {
			t.Errorf("rank %d translates to %d, %t", world.Rank(), rank, ok)
		}
		if _, ok := world.Translate(6, half); ok {
			t.Error("a rank that was left out translates")
		}
		sends := []comm.Request{comm.Isend(world, []int{1}, world.Rank(), 0), comm.Isend(half, []int{2}, half.Rank(), 0)}
		got, status, err := comm.RecvNew[int](ctx, half, comm.AnySource, comm.AnyTag)
		if err != nil || got[0] != 2 || status.Source != half.Rank() {
			return fmt.Errorf("received %v, %+v: %w", got, status, err)
		}
		return comm.WaitAll(ctx, sends)
	})
}

func TestSplitRefusesANegativeColorOnEveryRank(t *testing.T) {
	commtest.Run(t, 3, func(ctx context.Context, world *comm.Comm) error {
		if _, err := world.Split(ctx, 1-world.Rank(), 0); err == nil || !strings.Contains(err.Error(), "rank 2 gave the color -1") {
			t.Errorf("rank %d got %v for rank 2's color of -1", world.Rank(), err)
		}
		node, err := world.SplitShared(ctx)
		if err == nil && node.Size() != 3 {
			t.Errorf("the node has %d ranks", node.Size())
		}
		return err
	})
}
