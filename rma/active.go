package rma

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/transport"
)

// This file has active target synchronization, in which the target takes part: Fence, and Post, Start, Complete and
// Wait (PSCW). Post sends an empty message to each origin, for which Start waits. Complete flushes, and then sends an
// empty message to each target, for which Wait waits.

// epochs records which epochs are open on a window, apart from a fence's.
type epochs struct {
	lockAlls          atomic.Int32 // the LockAll calls not yet undone
	hasLocked         atomic.Bool  // this rank has held a lock at some time
	starting, posting atomic.Bool  // whether the epoch of a Start, and of a Post, is open

	access      sync.Mutex     // allows one Start or Complete at a time, and guards the next two fields and each target's startState
	started     []*targetState // the targets of the open Start
	completions epochMessages  // the sends of Complete

	exposure  sync.Mutex    // allows one Post, Wait or Test at a time, and guards completes
	completes epochMessages // the receives of the origins' Complete
}

// startState is the receive of a target's Post. It outlives a Start whose context ended, so that the next Start goes on with it.
type startState struct {
	awaitsPost bool
	post       transport.Request // zero once the Post has arrived
}

// holdsLock reports whether this rank holds a lock on any target. The caller has seen that no Start is open. A count for the
// window would answer sooner, but would cost each Lock and Unlock an atomic instruction.
func (w *window) holdsLock() bool {
	if !w.hasLocked.Load() {
		return false
	}
	for i := range w.targets {
		if w.targets[i].openEpochs.Load() != 0 {
			return true
		}
	}
	return false
}

func (w *window) checkNoEpoch(call string) error {
	switch {
	case w.starting.Load():
		return &EpochError{call, startIsOpen}
	case w.holdsLock():
		return &EpochError{call, lockIsHeld}
	case w.posting.Load():
		return &EpochError{call, postIsOpen}
	}
	return nil
}

// noteLocked is called when a Lock opens an epoch.
func (w *window) noteLocked() {
	if !w.hasLocked.Load() {
		w.hasLocked.Store(true)
	}
	w.endFenceEpoch()
}

// endFenceEpoch is called when a Lock or Start opens an epoch. As in MPI, the last fence then counts as having opened
// none. The load avoids a store to a cache line that every operation reads.
func (w *window) endFenceEpoch() {
	if w.fenced.Load() {
		w.fenced.Store(false)
	}
}

// Fence completes every rank's operations, and opens an epoch on all targets, which lasts until the next Fence,
// Lock or Start. It is collective.
func (w *Window[T]) Fence(ctx context.Context) error {
	if w.closing.Load() {
		return ErrClosed
	}
	if err := w.checkNoEpoch("Fence"); err != nil {
		return err
	}
	var flushErr error
	if w.remote != nil {
		flushErr = w.flushAll(ctx, anyTarget)
		if flushErr != nil {
			// No rank may pass the fence while operations are missing. A cancelled barrier makes the others' Fence fail
			// too.
			var cancel context.CancelFunc
			ctx, cancel = context.WithCancel(ctx)
			cancel()
		}
	}
	err := w.comm.Barrier(ctx)
	if flushErr != nil {
		return flushErr
	}
	if err == nil && !w.fenced.Load() {
		w.fenced.Store(true)
	}
	return windowError(err)
}

// appendTargets appends the targets for a list of ranks, without duplicates or ProcNull.
func (w *window) appendTargets(targets []*targetState, ranks []int) ([]*targetState, error) {
	if w.closing.Load() {
		return nil, ErrClosed
	}
	for _, rank := range ranks {
		t, err := w.find(rank)
		if err != nil {
			return nil, err
		}
		if t != nil {
			targets = append(targets, t)
		}
	}
	slices.SortFunc(targets, func(a, b *targetState) int { return a.rank - b.rank })
	return slices.Compact(targets), nil
}

// usualGroup is a number of targets for which a call needs no heap memory.
const usualGroup = 8

// Post opens an exposure epoch, as MPI_Win_post does. The given ranks may access this rank's part from their Start
// until their Complete. Post does not wait.
func (w *Window[T]) Post(origins []int) error {
	group, err := w.appendTargets(make([]*targetState, 0, usualGroup), origins)
	if err != nil {
		return err
	}
	if w.posting.Load() || !w.exposure.TryLock() {
		return &EpochError{"Post", postIsOpen}
	}
	defer w.exposure.Unlock()
	w.posting.Store(true)
	w.group.RunAsHandler(func() { // unlike Isend, a handler's send needs no request
		for _, origin := range group {
			w.group.HandlerSend(w.active, bytesOf(nil), origin.rank, tagPost)
		}
	})
	for _, origin := range group {
		w.completes.add(w.active.Irecv(bytesOf(nil), origin.rank, tagComplete+origin.rank))
	}
	return nil
}

// Wait ends the epoch of a Post, once all its ranks have called Complete. If ctx ends first, the epoch stays open.
func (w *Window[T]) Wait(ctx context.Context) error {
	_, err := w.endExposure("Wait", func() (bool, error) { return w.completes.wait(ctx) })
	return err
}

// Test is like Wait, but does not block. It reports whether the epoch has ended.
func (w *Window[T]) Test() (bool, error) {
	return w.endExposure("Test", w.completes.test)
}

// endExposure is the body of Wait and Test. It ends the epoch if check reports that every Complete has arrived.
func (w *window) endExposure(call string, check func() (bool, error)) (bool, error) {
	if w.closing.Load() {
		return false, ErrClosed
	}
	if !w.exposure.TryLock() {
		return false, &EpochError{call, "another goroutine is in Post, Wait or Test"}
	}
	defer w.exposure.Unlock()
	if !w.posting.Load() {
		return false, &EpochError{call, "this rank has not called Post"}
	}
	done, err := check()
	w.posting.Store(!done)
	return done, err
}

// Start opens an access epoch on the given ranks, as MPI_Win_start does, and waits until each has called Post. If it
// fails it has opened no epoch, and may be called again.
func (w *Window[T]) Start(ctx context.Context, targets []int) error {
	group, err := w.appendTargets(make([]*targetState, 0, usualGroup), targets)
	if err != nil {
		return err
	}
	if !w.starting.Load() && w.holdsLock() {
		return &EpochError{"Start", lockIsHeld}
	}
	if w.starting.Load() || !w.access.TryLock() {
		return &EpochError{"Start", startIsOpen}
	}
	defer w.access.Unlock()
	for _, t := range group {
		if !t.awaitsPost {
			t.post, t.awaitsPost = w.active.Irecv(bytesOf(nil), t.rank, tagPost), true
		}
	}
	for _, t := range group {
		if _, err := t.post.Wait(ctx); err != nil {
			t.awaitsPost = ended(ctx, err)
			return t.messageError(ctx, err)
		}
		t.post = transport.Request{}
	}
	for _, t := range group {
		t.awaitsPost = false
	}
	w.countEpochs(1, group...)
	w.started = append(w.started, group...)
	w.starting.Store(true)
	w.endFenceEpoch()
	return nil
}

// Complete ends the epoch of a Start: it completes this rank's operations, and tells the targets. If ctx ends first,
// call Complete again. The epoch stays open until then, though it may refuse further operations.
func (w *Window[T]) Complete(ctx context.Context) error {
	if w.closing.Load() {
		return ErrClosed
	}
	if !w.access.TryLock() {
		return &EpochError{"Complete", "another goroutine is in Start or Complete"}
	}
	defer w.access.Unlock()
	if !w.starting.Load() {
		return &EpochError{"Complete", "this rank has not called Start"}
	}
	flushErr := w.flushEach(ctx, w.started, anyTarget)
	if ended(ctx, flushErr) {
		return flushErr
	}
	w.completions.fail(flushErr)
	w.countEpochs(-1, w.started...)
	for _, t := range w.started {
		w.completions.add(w.active.Isend(bytesOf(nil), t.rank, tagComplete+w.rank, transport.Standard))
	}
	w.started = w.started[:0]
	// Wait for the sends, because a Close right after Complete would cancel any that are still queued.
	done, err := w.completions.wait(ctx)
	w.starting.Store(!done)
	return err
}
