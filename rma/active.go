package rma

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/transport"
)

// epochs is the synchronization that is open on a window, besides a fence's.
type epochs struct {
	locks, lockAlls   atomic.Int32
	starting, posting atomic.Bool

	access      sync.Mutex // one Start or Complete at a time; it guards the next three
	started     []*target
	completions epochMessages             // what Complete sends
	posts       map[int]transport.Request // by target: its Post, awaited by a Start that gave up. Inactive once it has come

	exposure  sync.Mutex // likewise for Post, Wait and Test
	completes epochMessages
}

func (w *window) checkNoEpoch(call string) error {
	switch {
	case w.locks.Load() != 0:
		return &EpochError{call, "this rank holds a lock: call Unlock or UnlockAll first"}
	case w.starting.Load():
		return &EpochError{call, "the epoch of a Start is open: call Complete first"}
	case w.posting.Load():
		return &EpochError{call, "the epoch of a Post is open: call Wait first"}
	}
	return nil
}

// endFenceEpoch is for when another kind of synchronization begins: the last fence then turns out to have opened nothing.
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
	if w.remoteRanks != nil {
		flushErr = w.flushAll(ctx, anyTarget, w.flush)
		if flushErr != nil {
			// The others must not pass a fence behind which operations are missing: a cancelled barrier fails theirs.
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

// findAll returns the targets for some ranks, each once.
func (w *window) findAll(ranks []int) ([]*target, error) {
	if w.closing.Load() {
		return nil, ErrClosed
	}
	var targets []*target
	for _, rank := range slices.Compact(slices.Sorted(slices.Values(ranks))) {
		t, err := w.find(rank)
		if err != nil {
			return nil, err
		}
		if t != nil {
			targets = append(targets, t)
		}
	}
	return targets, nil
}

// Post lets the given ranks access this one's part, from their Start until their Complete. It does not wait.
func (w *Window[T]) Post(origins []int) error {
	group, err := w.findAll(origins)
	if err != nil {
		return err
	}
	if w.posting.Load() || !w.exposure.TryLock() {
		return &EpochError{"Post", "the epoch of a Post is open: call Wait first"}
	}
	defer w.exposure.Unlock()
	w.posting.Store(true)
	for _, origin := range group {
		w.completes.add(w.active.Irecv(bytesOf(nil), origin.rank, tagComplete+origin.rank))
		w.active.Isend(bytesOf(nil), origin.rank, tagPost, transport.Standard)
	}
	return nil
}

// Wait ends the epoch of a Post, once all its ranks have called Complete. If ctx ends first, the epoch stays open.
func (w *Window[T]) Wait(ctx context.Context) error {
	_, err := w.endExposure("Wait", func() (bool, error) { return w.completes.wait(ctx) })
	return err
}

// Test is Wait without the wait. It reports whether the epoch has ended.
func (w *Window[T]) Test() (bool, error) {
	return w.endExposure("Test", w.completes.test)
}

func (w *window) endExposure(call string, settle func() (bool, error)) (bool, error) {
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
	done, err := settle()
	w.posting.Store(!done)
	return done, err
}

// Start opens an epoch on the given ranks, once each has called Post. If it fails it has opened none, and may be called again.
func (w *Window[T]) Start(ctx context.Context, targets []int) error {
	group, err := w.findAll(targets)
	if err != nil {
		return err
	}
	if w.locks.Load() != 0 {
		return &EpochError{"Start", "this rank holds a lock: call Unlock or UnlockAll first"}
	}
	if w.starting.Load() || !w.access.TryLock() {
		return &EpochError{"Start", "the epoch of a Start is open: call Complete first"}
	}
	defer w.access.Unlock()
	if w.posts == nil {
		w.posts = map[int]transport.Request{}
	}
	for _, t := range group {
		if _, awaited := w.posts[t.rank]; !awaited {
			w.posts[t.rank] = w.active.Irecv(bytesOf(nil), t.rank, tagPost)
		}
	}
	for _, t := range group {
		if _, err := w.posts[t.rank].Wait(ctx); err != nil {
			if !ended(ctx, err) {
				delete(w.posts, t.rank)
			}
			return t.messageError(ctx, err)
		}
		w.posts[t.rank] = transport.Request{}
	}
	for _, t := range group {
		delete(w.posts, t.rank)
		t.openEpochs.Add(1)
	}
	w.started = group
	w.starting.Store(true)
	w.endFenceEpoch()
	return nil
}

// Complete ends the epoch of a Start: it completes this rank's operations, and tells the targets.
// If ctx ends first, call it again: the epoch stays open, though it may take no more operations.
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
	flushErr := w.flushAll(ctx, w.isOpen, w.flush)
	if ended(ctx, flushErr) {
		return flushErr
	}
	w.completions.fail(flushErr)
	for _, t := range w.started {
		t.openEpochs.Add(-1)
		w.completions.add(w.active.Isend(bytesOf(nil), t.rank, tagComplete+w.rank, transport.Standard))
	}
	w.started = nil
	// A Close would withdraw a message that has not left.
	done, err := w.completions.wait(ctx)
	w.starting.Store(!done)
	return err
}
