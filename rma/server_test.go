package rma

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

func TestTheTargetChecksBoundsAgain(t *testing.T) {
	commtest.Job{Ranks: 2, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		memory := make([]int64, 8)
		w, err := Create(ctx, world, memory[:4])
		if err != nil {
			return err
		}
		defer w.Close()
		if err := w.Fence(ctx); err != nil {
			return err
		}
		other := 1 - world.Rank()
		w.targets[other].length = math.MaxInt / 8 // what a stray store might do
		for _, offset := range []int{3, 4, math.MaxInt / 16} {
			two := []int64{1, 1}
			for i, err := range []error{
				errors.Join(w.Put(ctx, two, other, offset), w.Flush(ctx, other)),
				errors.Join(Accumulate(ctx, w, two, other, offset, comm.Sum), w.Flush(ctx, other)),
				w.Get(ctx, two, other, offset),
				GetAccumulate(ctx, w, two, two, other, offset, comm.Sum),
			} {
				if _, ok := errors.AsType[*RangeError](err); !ok {
					t.Errorf("call %d at offset %d gave %v", i, offset, err)
				}
			}
		}
		if err := w.Fence(ctx); err != nil || slices.Max(memory) != 0 {
			t.Errorf("the memory is %v: %v", memory, err)
		}
		return w.Free(ctx)
	})
}
