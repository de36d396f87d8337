//go:build system

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

// sharedWindow has each rank fill its part of a node's window, and read its neighbour's.
func (r *round) sharedWindow(ctx context.Context, dice *rand.Rand) error {
	ctx, cancel := r.hurry(ctx, 2*r.c.Size())
	defer cancel()
	base := randomContent(dice)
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
	neighbour := (node.Rank() + 1) % node.Size()
	part, err := w.Query(neighbour)
	if err != nil {
		return err
	}
	r.expectContent("a neighbour's part", part, base.times(neighbour+1))
	return w.Free(ctx)
}

// fencedPuts has each rank fill the next one's part between two fences.
func (r *round) fencedPuts(ctx context.Context, dice *rand.Rand) error {
	ctx, cancel := r.hurry(ctx, 2*r.c.Size())
	defer cancel()
	base := randomContent(dice)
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

// lockedUpdates counts visits to random ranks twice: atomically in word 0, and under the lock in a block after it.
func (r *round) lockedUpdates(ctx context.Context, dice *rand.Rand) error {
	block := randomContent(dice)
	hurried, cancel := r.hurry(ctx, 2*r.c.Size())
	defer cancel()
	var w *rma.Window[uint64]
	var err error
	if dice.IntN(3) == 0 {
		w, err = rma.Create(hurried, r.c, make([]uint64, 1+block.length))
	} else {
		w, err = rma.Allocate[uint64](hurried, r.c, 1+block.length)
	}
	visits := make([]uint64, r.c.Size()+1) // the last counts the ranks that had an error
	if err == nil {
		defer w.Close()
		own := rand.New(rand.NewPCG(dice.Uint64(), uint64(r.c.Rank())))
		for range own.IntN(6) {
			target := own.IntN(r.c.Size())
			err = errors.Join(err, r.visit(ctx, w, target, block))
			visits[target]++
			err = errors.Join(err, r.inspect(ctx, w, own.IntN(r.c.Size()), block))
		}
	}
	if err != nil {
		visits[r.c.Size()] = 1
	}
	if err = errors.Join(err, comm.Allreduce(ctx, r.c, visits, visits, comm.Sum)); w == nil {
		return err
	}
	if err == nil && visits[r.c.Size()] == 0 {
		w.Sync()
		part, want := slices.Clone(w.Local()), visits[r.c.Rank()]
		r.expect(part[0] == want, "%d visits were counted as %d", want, part[0])
		r.expectContent("the block after all visits", part[1:], block.times(int(want)))
	}
	return errors.Join(err, w.Free(ctx))
}

func (r *round) visit(ctx context.Context, w *rma.Window[uint64], target int, block content) (err error) {
	if err := r.persist(ctx, func(ctx context.Context) error { return w.Lock(ctx, rma.Exclusive, target) }); err != nil {
		return err
	}
	defer func() {
		if err == nil {
			err = w.Unlock(ctx, target)
		} else {
			_ = w.Close() // the block may be half written, and this keeps the lock from others
		}
	}()
	before, err := rma.FetchAndOp(ctx, w, 1, target, 0, comm.Sum)
	if err != nil {
		return err
	}
	got := make([]uint64, block.length)
	if err := w.Get(ctx, got, target, 1); err != nil {
		return err
	}
	r.expectContent("the block under a lock", got, block.times(int(before)))
	return w.Put(ctx, block.times(int(before)+1).words(), target, 1)
}

// inspect checks that a shared lock never shows a visit that is half done.
func (r *round) inspect(ctx context.Context, w *rma.Window[uint64], target int, block content) error {
	if err := r.persist(ctx, func(ctx context.Context) error { return w.Lock(ctx, rma.Shared, target) }); err != nil {
		return err
	}
	part := make([]uint64, 1+block.length)
	err := w.Get(ctx, part, target, 0)
	if err == nil {
		r.expectContent("the block under a shared lock", part[1:], block.times(int(part[0])))
	}
	return errors.Join(err, w.Unlock(ctx, target))
}
