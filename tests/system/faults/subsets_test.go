//go:build system

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
)

// subset makes a communicator of some ranks, and adds up complex numbers on it.
func (r *round) subset(ctx context.Context, rng *rand.Rand) error {
	members := rng.Perm(r.c.Size())[:1+rng.IntN(r.c.Size())]
	parent := r.c
	// After ErrCut, only closing the parent ends the wait of a member that has repeated its call.
	if r.CancelsAtRandom {
		var err error
		parent, err = r.c.Dup(ctx)
		if err != nil {
			return err
		}
		defer parent.Close()
	}
	if !slices.Contains(members, r.c.Rank()) {
		return nil
	}
	var c *comm.Comm
	var err error
	// Only the context's error allows a repetition. After ErrCut, other members may have their communicator.
	for repeat := true; repeat; {
		callCtx, cancel := r.maybeCancel(ctx, 2)
		c, err = parent.Subset(callCtx, members)
		cancel()
		repeat = errors.Is(err, context.DeadlineExceeded) && r.mayRetry(ctx, err)
	}
	if err != nil {
		return err
	}
	defer c.Close()
	r.expect(c.Size() == len(members) && members[c.Rank()] == r.c.Rank(), "Subset of %v gave rank %d of %d", members, c.Rank(), c.Size())
	sum, want := []complex128{complex(float64(r.c.Rank()), float64(c.Rank()*r.c.Rank()))}, 0i
	for position, rank := range members {
		want += complex(float64(rank), float64(position*rank))
	}
	err = comm.Allreduce(ctx, c, sum, sum, comm.Sum)
	r.expect(err != nil || sum[0] == want, "the subset %v has the sum %v; want %v", members, sum[0], want)
	return err
}
