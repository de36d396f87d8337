//go:build system

package faults

import (
	"context"
	"math/rand/v2"

	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

// sharedWindow has each rank fill its part of a node's window, and read the next rank's part.
func (r *round) sharedWindow(ctx context.Context, rng *rand.Rand) error {
	ctx, cancel := r.maybeCancel(ctx, 2*r.c.Size())
	defer cancel()
	base := randomContent(rng)
	node, err := r.c.SplitShared(ctx)
	if err != nil {
		return err
	}
	defer node.Close()
	w, err := win.AllocateShared[uint64](ctx, node, base.length)
	if err != nil {
		return err
	}
	defer w.Close()
	copy(w.Local(), base.times(node.Rank()+1).words())
	if err := w.Fence(ctx); err != nil {
		return err
	}
	peer := (node.Rank() + 1) % node.Size()
	part, err := w.Query(peer)
	if err != nil {
		return err
	}
	r.expectContent("a local peer's part", part, base.times(peer+1))
	return w.Free(ctx)
}

// fencedPuts has each rank fill the next one's part between two fences.
func (r *round) fencedPuts(ctx context.Context, rng *rand.Rand) error {
	ctx, cancel := r.maybeCancel(ctx, 2*r.c.Size())
	defer cancel()
	base := randomContent(rng)
	w, err := rma.Allocate[uint64](ctx, r.c, base.length)
	if err != nil {
		return err
	}
	defer w.Close()
	if err := w.Fence(ctx); err != nil {
		return err
	}
	next := (r.c.Rank() + 1) % r.c.Size()
	if err := w.Put(ctx, base.times(next+1).words(), next, 0); err != nil {
		return err
	}
	if err := w.Fence(ctx); err != nil {
		return err
	}
	r.expectContent("a part after a fence", w.Local(), base.times(r.c.Rank()+1))
	return w.Free(ctx)
}

// postedPuts is fencedPuts with Post, Start, Complete and Wait, each of which may be repeated after a timeout.
func (r *round) postedPuts(ctx context.Context, rng *rand.Rand) error {
	base := randomContent(rng)
	w, err := r.newWindow(ctx, rng, base.length)
	if err != nil {
		return err
	}
	defer w.Close()
	next, previous := (r.c.Rank()+1)%r.c.Size(), (r.c.Rank()+r.c.Size()-1)%r.c.Size()
	if err := w.Post([]int{previous}); err != nil {
		return err
	}
	err = r.retry(ctx,
		func(ctx context.Context) error { return w.Start(ctx, []int{next}) },
		func(ctx context.Context) error { return w.Put(ctx, base.times(next+1).words(), next, 0) },
		w.Complete, w.Wait)
	if err != nil {
		return err
	}
	r.expectContent("a part after Wait", w.Local(), base.times(r.c.Rank()+1))
	return w.Free(ctx)
}

// newWindow returns, at random, a window that local peers access directly or one that they access by messages.
func (r *round) newWindow(ctx context.Context, rng *rand.Rand, length int) (*rma.Window[uint64], error) {
	ctx, cancel := r.maybeCancel(ctx, 4*r.c.Size())
	defer cancel()
	if rng.IntN(2) == 0 {
		return rma.Create(ctx, r.c, make([]uint64, length))
	}
	return rma.Allocate[uint64](ctx, r.c, length)
}

// sharedTable loads a table on each node, and reads it.
func (r *round) sharedTable(ctx context.Context, rng *rand.Rand) error {
	ctx, cancel := r.maybeCancel(ctx, 2*r.c.Size())
	defer cancel()
	want := randomContent(rng)
	table, err := win.LoadOnce(ctx, r.c, want.length, func(data []uint64) error {
		copy(data, want.words())
		return nil
	})
	if err != nil {
		return err
	}
	r.expectContent("a table", table.Data(), want)
	return table.Close()
}
