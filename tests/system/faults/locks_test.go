//go:build system

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// lockedUpdates counts visits to random ranks twice: atomically in word 0, and under the lock in a block after it.
func (r *round) lockedUpdates(ctx context.Context, rng *rand.Rand) error {
	block := randomContent(rng)
	visitLimit, targets := 6, r.c.Size()
	if rng.IntN(2) == 0 { // many short visits to few ranks, so that a lock is often handed straight on
		block.length, visitLimit, targets = block.length%64, 40, min(1+rng.IntN(2), targets)
	}
	w, err := r.newWindow(ctx, rng, 1+block.length)
	visits := make([]uint64, r.c.Size()+1) // the last counts the ranks that had an error
	if err == nil {
		defer w.Close()
		own := rand.New(rand.NewPCG(rng.Uint64(), uint64(r.c.Rank())))
		for range own.IntN(visitLimit) {
			target := own.IntN(targets)
			err = errors.Join(err, r.visit(ctx, w, target, block, own.IntN(4) == 0))
			visits[target]++
			if own.IntN(2) == 0 {
				err = errors.Join(err, r.inspect(ctx, w, own, block))
			}
		}
	}
	if err != nil {
		visits[r.c.Size()] = 1
	}
	err = errors.Join(err, comm.Allreduce(ctx, r.c, visits, visits, comm.Sum))
	if w == nil {
		return err
	}
	if err == nil && visits[r.c.Size()] == 0 {
		err = r.checkOwnPart(ctx, w, visits[r.c.Rank()], block)
	}
	callCtx, cancel := r.maybeCancel(ctx, 4*r.c.Size())
	defer cancel()
	return errors.Join(err, w.Free(callCtx))
}

// checkOwnPart takes the lock, since the writes of a rank whose Unlock timed out may still be on their way.
func (r *round) checkOwnPart(ctx context.Context, w *rma.Window[uint64], visits uint64, block content) error {
	if err := w.Lock(ctx, rma.Shared, r.c.Rank()); err != nil {
		return err
	}
	part := slices.Clone(w.Local())
	r.expect(part[0] == visits, "%d visits were counted as %d", visits, part[0])
	r.expectContent("the block after all visits", part[1:], block.times(int(visits)))
	return w.Unlock(ctx, r.c.Rank())
}

// visit locks the target, checks that the block is as the previous holder left it, and writes the block for the next count.
func (r *round) visit(ctx context.Context, w *rma.Window[uint64], target int, block content, flush bool) error {
	if err := r.retry(ctx, func(ctx context.Context) error { return w.Lock(ctx, rma.Exclusive, target) }); err != nil {
		return err
	}
	// The first operation reads all, since a round trip before it would give a late write the time to land.
	part, before := make([]uint64, 1+block.length), uint64(0)
	err := r.retry(ctx, func(ctx context.Context) error { return w.Get(ctx, part, target, 0) })
	if err == nil {
		r.expectContent("the block under a lock", part[1:], block.times(int(part[0])))
		err = r.retry(ctx, func(ctx context.Context) (err error) {
			before, err = rma.FetchAndOp(ctx, w, 1, target, 0, comm.Sum)
			if errors.Is(err, comm.ErrCut) {
				return errors.New("FetchAndOp was cut, and cannot be repeated since it may have added")
			}
			return err
		})
	}
	if err == nil {
		r.expect(before == part[0], "under an exclusive lock the count went from %d to %d", part[0], before)
		if !flush {
			r.offerVictim(target) // the Unlock may then time out with the Put still queued
		}
		err = r.retry(ctx, func(ctx context.Context) error { return w.Put(ctx, block.times(int(before)+1).words(), target, 1) })
	}
	if err == nil && flush {
		err = r.retry(ctx, func(ctx context.Context) error { return w.Flush(ctx, target) })
	}
	if err != nil {
		_ = w.Close() // the block may be half written, and this keeps the lock from others
		return err
	}
	return r.unlock(ctx, func(ctx context.Context) error { return w.Unlock(ctx, target) })
}

// unlock makes one attempt, since a lock is released even if the context ends.
func (r *round) unlock(ctx context.Context, release func(context.Context) error) error {
	callCtx, cancel := r.maybeCancel(ctx, 1)
	defer cancel()
	if err := release(callCtx); !r.mayRetry(ctx, err) {
		return err
	}
	return nil
}

// inspect checks that a shared lock never shows a visit that is half done.
func (r *round) inspect(ctx context.Context, w *rma.Window[uint64], rng *rand.Rand, block content) error {
	target, part := rng.IntN(r.c.Size()), make([]uint64, 1+block.length)
	lock, unlock := w.LockAll, w.UnlockAll
	if rng.IntN(4) > 0 {
		lock = func(ctx context.Context) error { return w.Lock(ctx, rma.Shared, target) }
		unlock = func(ctx context.Context) error { return w.Unlock(ctx, target) }
	}
	if err := r.retry(ctx, lock); err != nil {
		return err
	}
	var err error
	switch rng.IntN(3) {
	case 0:
		err = r.retry(ctx, func(ctx context.Context) error { return w.Get(ctx, part, target, 0) })
	case 1:
		err = r.retry(ctx, w.Rget(ctx, part, target, 0).Wait)
	case 2:
		unused := make([]uint64, len(part))
		err = r.retry(ctx, func(ctx context.Context) error { return rma.GetAccumulate(ctx, w, unused, part, target, 0, comm.NoOp) })
	}
	if err == nil {
		r.expectContent("the block under a shared lock", part[1:], block.times(int(part[0])))
	}
	return errors.Join(err, r.unlock(ctx, unlock))
}
