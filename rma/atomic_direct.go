package rma

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// This file does atomic updates of a part that is mapped in this process, in one of two ways:
//
// A few elements are updated with CPU atomics, by any number of updaters at once. Many elements, or elements that have
// no CPU atomics, are updated in bulk with plain vector instructions. That is far faster, but must exclude every other
// updater of the target.
//
// The exclusion is a big-reader lock. A user of CPU atomics announces itself in its own rank's entry of control.updaters, and
// then checks that control.bulkLock is free. A bulk updater takes bulkLock, and then waits for all those entries to be
// zero. The server updates for remote ranks with the same code, so all updates are atomic against each other.

// bulkPiece is how much is updated at a time. The bulk lock is released between pieces, so that others get a turn.
const bulkPiece = 256 * size.KiB

// maxAtomicElements returns the most elements that are updated with CPU atomics. A bulk update reads a word of each local
// peer, and an atomic instruction costs about as much as reading eight of them.
func (w *window) maxAtomicElements() int { return 1 + len(w.localPeers)/8 }

// hasAtomics reports whether the CPU's atomics apply to T. A complex64 has their size, but need not have their alignment.
func hasAtomics[T comm.Reducible]() bool { return elem.Size[T]() >= 4 && !reduce.IsComplex[T]() }

// tryAccumulateShort is the fast path of an accumulate, and reports whether it has done the update. It never waits.
func tryAccumulateShort[T comm.Reducible](w *window, rank, offset int, src, old []T, op comm.Op) (done bool) {
	count := max(len(src), len(old))
	if count <= w.maxAtomicElements() && hasAtomics[T]() {
		t := w.tryBeginShortAtomics(rank, offset, count)
		if t != nil {
			updateEach(elements[T](t.memory, offset, count), src, old, op)
			w.endShortAtomics(t)
		}
		return t != nil
	}
	t := w.tryBeginShort(rank, offset, count)
	if t == nil {
		return false
	}
	done = !areSame(src, old) && w.tryBeginBulk(t)
	if done {
		updateInBulk(elements[T](t.memory, offset, count), src, old, op)
		t.endBulk()
		cpu.StoreRelease(&w.unfenced, 1)
	}
	w.mu.Unlock()
	return done
}

// accumulate updates a direct target. Old may be nil, and so may src for NoOp.
func accumulate[T comm.Reducible](ctx context.Context, w *window, t *targetState, offset int, src, old []T, op comm.Op) error {
	dst := elements[T](t.memory, offset, max(len(src), len(old)))
	if len(dst) <= w.maxAtomicElements() && hasAtomics[T]() {
		if err := w.beginAtomics(ctx, t); err != nil {
			return err
		}
		updateEach(dst, src, old, op)
		t.endAtomics()
		return nil
	}
	if areSame(src, old) {
		src = slices.Clone(src) // filling old would overwrite it
	}
	for from := 0; from < len(dst); from += bulkPiece / w.elemSize {
		to := min(from+bulkPiece/w.elemSize, len(dst))
		if err := w.runStep(ctx, t, from > 0, func(ctx context.Context) error { return w.beginBulk(ctx, t) }); err != nil {
			return err
		}
		updateInBulk(dst[from:to], within(src, from, to), within(old, from, to), op)
		t.endBulk()
	}
	return nil
}

func areSame[T comm.Reducible](a, b []T) bool { return len(a) > 0 && len(b) > 0 && &a[0] == &b[0] }

// within returns a range of a slice that may be nil.
func within[T comm.Reducible](s []T, from, to int) []T { return s[min(from, len(s)):min(to, len(s))] }

// updateEach updates dst with CPU atomics.
func updateEach[T comm.Reducible](dst, src, old []T, op comm.Op) {
	for i := range dst {
		var v T
		if src != nil {
			v = src[i]
		}
		v = fetchAndOp(&dst[i], v, op)
		if old != nil {
			old[i] = v
		}
	}
}

// updateInBulk updates dst with plain instructions. The caller holds the bulk lock.
func updateInBulk[T comm.Reducible](dst, src, old []T, op comm.Op) {
	if old != nil {
		copy(old, dst)
	}
	if src != nil {
		reduce.Apply(op, dst, dst, src)
	}
}

// fetchAndOp updates one element with an atomic add if it can, and otherwise with a compare-and-swap loop.
func fetchAndOp[T comm.Reducible](p *T, v T, op comm.Op) T {
	kind := reduce.KindOf(op)
	if kind == reduce.Sum && !reduce.IsFloat[T]() {
		return atomicAdd(p, v)
	}
	for {
		old, next := atomicLoad(p), v
		switch kind {
		case reduce.NoOp:
			return old
		case reduce.Sum:
			next += old
		default:
			reduce.Apply(op, sliceOf(&next), sliceOf(&old), sliceOf(&next))
		}
		if atomicCAS(p, old, next) {
			return old
		}
	}
}

// compareAndSwap is CompareAndSwap on a direct target.
func compareAndSwap[T comm.Reducible](ctx context.Context, w *window, t *targetState, offset int, expected, v T) (T, error) {
	p := element[T](t.memory, offset)
	if !hasAtomics[T]() {
		if err := w.beginBulk(ctx, t); err != nil {
			return 0, err
		}
		defer t.endBulk()
		old := *p
		if old == expected {
			*p = v
		}
		return old, nil
	}
	if err := w.beginAtomics(ctx, t); err != nil {
		return 0, err
	}
	old := swapIfEqual(p, expected, v)
	t.endAtomics()
	return old, nil
}

// swapIfEqual is a compare-and-swap that returns the old value.
func swapIfEqual[T comm.Reducible](p *T, expected, v T) T {
	old := atomicLoad(p)
	for old == expected && !atomicCAS(p, old, v) {
		old = atomicLoad(p)
	}
	return old
}

// tryBeginShortAtomics is tryBeginShort and beginAtomics, without the wait. If it returns a target, the caller must call
// endShortAtomics. Only the holder of w.mu writes updaters.short, so that clearing it takes no atomic instruction.
func (w *window) tryBeginShortAtomics(rank, offset, count int) *targetState {
	t := w.tryBeginShort(rank, offset, count)
	if t == nil {
		return nil
	}
	t.updating.short.Store(1)           // sync: updaters
	if t.control.bulkLock.Load() != 0 { // sync: bulk
		w.endShortAtomics(t)
		return nil
	}
	t.raceUpdate()
	return t
}

func (w *window) endShortAtomics(t *targetState) {
	t.raceUpdate()
	cpu.StoreRelease(&t.updating.short, 0) // sync: updaters
	w.mu.Unlock()
}

func (t *targetState) endAtomics() {
	t.raceUpdate()
	t.updating.others.Add(-1) // sync: updaters
}

// beginAtomics waits until the caller may use CPU atomics on a target. If it succeeds, the caller must call endAtomics.
func (w *window) beginAtomics(ctx context.Context, t *targetState) error {
	t.updating.others.Add(1)               // sync: updaters
	free := t.control.bulkLock.Load() == 0 // sync: bulk
	t.raceUpdate()
	if free {
		return nil
	}
	// If the caller only waited to see the bulk lock free, a series of bulk updates could starve it. So it takes that lock
	// for a moment, and announces itself again meanwhile.
	t.endAtomics()
	if err := w.takeBulkLock(ctx, t.control); err != nil {
		return err
	}
	t.updating.others.Add(1)
	t.endBulk()
	return nil
}

// takeBulkLock acquires control.bulkLock, a spin lock. It takes the lock over from a dead holder, which is safe because
// each element, or each part of a complex one, has either its old value or its new one.
func (w *window) takeBulkLock(ctx context.Context, c *controlBlock) error {
	wait := backoff.ForMemory()
	for {
		holder := c.bulkLock.Load()
		free := holder == 0
		if !free && w.group.HasFailed(w.localPeers[holder-1]) {
			if err := w.group.Evicted(); err != nil {
				return err
			}
			free = true
		}
		if free && c.bulkLock.CompareAndSwap(holder, uint32(w.localRank)+1) { // sync: bulk
			return nil
		}
		if err := w.pause(ctx, &wait); err != nil {
			return err
		}
	}
}

// tryBeginBulk is beginBulk without the wait, and reports whether it has succeeded.
func (w *window) tryBeginBulk(t *targetState) bool {
	c := t.control
	if !c.bulkLock.CompareAndSwap(0, uint32(w.localRank)+1) { // sync: bulk
		return false
	}
	for i := range c.updaters {
		if c.updaters[i].areActive() {
			t.endBulk()
			return false
		}
	}
	t.raceUpdate()
	return true
}

// beginBulk waits until the caller is the only updater of a target. If it succeeds, the caller must call endBulk.
func (w *window) beginBulk(ctx context.Context, t *targetState) error {
	c := t.control
	if err := w.takeBulkLock(ctx, c); err != nil {
		return err
	}
	for localRank, rank := range w.localPeers {
		if err := w.awaitUpdaters(ctx, &c.updaters[localRank], rank); err != nil {
			t.endBulk()
			return err
		}
	}
	t.raceUpdate()
	return nil
}

// awaitUpdaters waits until a local peer has stopped using CPU atomics, or is dead.
func (w *window) awaitUpdaters(ctx context.Context, updaters *updaters, rank int) error {
	wait := backoff.ForMemory()
	for updaters.areActive() {
		if w.group.HasFailed(rank) {
			return w.group.Evicted()
		}
		if err := w.pause(ctx, &wait); err != nil {
			return err
		}
	}
	return nil
}

func (t *targetState) endBulk() {
	t.raceUpdate()
	cpu.StoreRelease(t.control.bulkLock, 0) // sync: bulk
}

// pause waits for another rank to finish an update, which takes microseconds unless that rank is not running.
func (w *window) pause(ctx context.Context, wait *backoff.Wait) error {
	if wait.Pause() == backoff.Spin {
		return nil
	}
	return w.interrupted(ctx)
}

// interrupted returns an error if a wait must end, because the window is closing or ctx has ended.
func (w *window) interrupted(ctx context.Context) error {
	if w.closing.Load() {
		return ErrClosed
	}
	return ctx.Err()
}
