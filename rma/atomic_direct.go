package rma

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/backoff"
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
// The exclusion is a big-reader lock. A user of CPU atomics increments its own rank's word in control.updaters, and
// then checks that control.bulkLock is free. A bulk updater takes bulkLock, and then waits for all those words to be
// zero. The server updates for remote ranks with the same code, so all updates are atomic against each other.
const (
	maxAtomicElements = 8
	bulkPiece         = 256 * size.KiB // the bulk lock is released between pieces, so that others get a turn
)

// hasAtomics reports whether the CPU's atomics apply to T. A complex64 has their size, but need not have their alignment.
func hasAtomics[T comm.Reducible]() bool { return elem.Size[T]() >= 4 && !reduce.IsComplex[T]() }

// accumulate updates a direct target. Old may be nil, and so may src for NoOp.
func accumulate[T comm.Reducible](ctx context.Context, w *window, t *targetState, offset int, src, old []T, op comm.Op) error {
	dst := elem.Slice[T](t.memory)[offset:][:max(len(src), len(old))]
	if len(dst) <= maxAtomicElements && hasAtomics[T]() {
		if err := w.beginAtomics(ctx, t); err != nil {
			return err
		}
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
		t.endAtomics()
		return nil
	}
	if src != nil && old != nil && elem.Address(elem.Bytes(src)) == elem.Address(elem.Bytes(old)) {
		src = slices.Clone(src) // filling old would overwrite it
	}
	for from := 0; from < len(dst); from += bulkPiece / w.elemSize {
		to := min(from+bulkPiece/w.elemSize, len(dst))
		if err := w.runStep(ctx, t, from > 0, func(ctx context.Context) error { return w.beginBulk(ctx, t) }); err != nil {
			return err
		}
		if old != nil {
			copy(old[from:to], dst[from:to])
		}
		if src != nil {
			reduce.Apply(op, dst[from:to], dst[from:to], src[from:to])
		}
		t.endBulk()
	}
	return nil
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
	old := atomicLoad(p)
	for old == expected && !atomicCAS(p, old, v) {
		old = atomicLoad(p)
	}
	t.endAtomics()
	return old, nil
}

// tryBeginAtomics announces that the caller is about to use CPU atomics. It reports false if a bulk update is in
// progress, and the caller must then call beginAtomicsSlow.
func (t *targetState) tryBeginAtomics() bool {
	t.updating.Add(1)                      // sync: updaters
	free := t.control.bulkLock.Load() == 0 // sync: bulk
	t.raceUpdate()
	return free
}

func (t *targetState) endAtomics() {
	t.raceUpdate()
	t.updating.Add(^uint64(0)) // sync: updaters
}

// beginAtomicsSlow takes the bulk lock for a moment, and announces the caller while it holds that lock. If it only
// waited to see the lock free, a series of bulk updates could starve it.
func (w *window) beginAtomicsSlow(ctx context.Context, t *targetState) error {
	t.endAtomics()
	if err := w.takeBulkLock(ctx, t.control); err != nil {
		return err
	}
	t.updating.Add(1)
	t.endBulk()
	return nil
}

// beginAtomics waits until the caller may use CPU atomics on a target. If it succeeds, the caller must call endAtomics.
func (w *window) beginAtomics(ctx context.Context, t *targetState) error {
	if t.tryBeginAtomics() {
		return nil
	}
	return w.beginAtomicsSlow(ctx, t)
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
		if free && c.bulkLock.CompareAndSwap(holder, uint64(w.localRank)+1) { // sync: bulk
			return nil
		}
		if err := w.pause(ctx, &wait); err != nil {
			return err
		}
	}
}

// beginBulk waits until the caller is the only updater of a target. If it succeeds, the caller must call endBulk.
func (w *window) beginBulk(ctx context.Context, t *targetState) error {
	c := t.control
	if err := w.takeBulkLock(ctx, c); err != nil {
		return err
	}
	for localRank, rank := range w.localPeers {
		if err := w.awaitUpdaters(ctx, &c.updaters[localRank*cacheLineWords], rank); err != nil {
			t.endBulk()
			return err
		}
	}
	t.raceUpdate()
	return nil
}

// awaitUpdaters waits until a local peer has stopped using CPU atomics, or is dead.
func (w *window) awaitUpdaters(ctx context.Context, updaters *atomic.Uint64, rank int) error {
	wait := backoff.ForMemory()
	for updaters.Load() != 0 { // sync: updaters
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
	t.control.bulkLock.Store(0) // sync: bulk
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
