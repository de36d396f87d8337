package rma

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// A few elements are updated with the CPU's atomics, by any number of updaters at once. Many are updated far faster
// with plain vector instructions, in bulk, while all other updaters of that target stand back. The server updates
// for remote ranks in the same two ways, so all are atomic against each other.
const (
	maxAtomicElements = 8
	bulkPiece         = 256 * size.KiB // others get a turn between pieces
)

func hasAtomics[T comm.Number]() bool { return elem.Size[T]() >= 4 }

// accumulate updates a direct target. Old may be nil, and so may src for NoOp.
func accumulate[T comm.Number](ctx context.Context, w *window, t *target, offset int, src, old []T, op comm.Op) error {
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
			if v = fetchAndOp(&dst[i], v, op); old != nil {
				old[i] = v
			}
		}
		t.endAtomics()
		return nil
	}
	if src != nil && old != nil && elem.Address(elem.Bytes(src)) == elem.Address(elem.Bytes(old)) {
		src = append([]T(nil), src...)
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

func fetchAndOp[T comm.Number](p *T, v T, op comm.Op) T {
	kind := reduce.KindOf(op)
	if kind == reduce.Sum && !reduce.IsFloat[T]() {
		return atomicAdd(p, v)
	}
	for {
		old, next := atomicLoad(p), v
		if kind == reduce.NoOp {
			return old
		}
		if reduce.Apply(op, sliceOf(&next), sliceOf(&old), sliceOf(&next)); atomicCAS(p, old, next) {
			return old
		}
	}
}

func compareAndSwap[T comm.Number](ctx context.Context, w *window, t *target, offset int, expected, v T) (old T, err error) {
	p := element[T](t.memory, offset)
	if !hasAtomics[T]() {
		if err = w.beginBulk(ctx, t); err == nil {
			if old = *p; old == expected {
				*p = v
			}
			t.endBulk()
		}
		return old, err
	}
	if err = w.beginAtomics(ctx, t); err == nil {
		for old = atomicLoad(p); old == expected && !atomicCAS(p, old, v); {
			old = atomicLoad(p)
		}
		t.endAtomics()
	}
	return old, err
}

// tryBeginAtomics announces the use of CPU atomics. If it reports false, waitToUpdate must follow.
func (t *target) tryBeginAtomics() bool {
	t.updating.Add(1)                      // sync: updaters
	free := t.control.bulkLock.Load() == 0 // sync: bulk
	t.raceUpdate()
	return free
}

func (t *target) endAtomics() {
	t.raceUpdate()
	t.updating.Add(^uint64(0)) // sync: updaters
}

// beginAtomicsSlow takes a turn at the bulk word, rather than wait to see it free, so a run of bulk updates cannot starve it.
func (w *window) beginAtomicsSlow(ctx context.Context, t *target) error {
	t.endAtomics()
	if err := w.takeBulkLock(ctx, t.control); err != nil {
		return err
	}
	t.updating.Add(1)
	t.endBulk()
	return nil
}

func (w *window) beginAtomics(ctx context.Context, t *target) error {
	if t.tryBeginAtomics() {
		return nil
	}
	return w.beginAtomicsSlow(ctx, t)
}

// takeBulkLock takes the word over from a dead rank: each element that it left has either its old value or its new.
func (w *window) takeBulkLock(ctx context.Context, c *controlBlock) error {
	for tries := 0; ; tries++ {
		holder := c.bulkLock.Load()
		free := holder == 0
		if !free && w.channel.HasFailed(w.localPeers[holder-1]) {
			if err := private.Evicted(w.comm); err != nil {
				return err
			}
			free = true
		}
		if free && c.bulkLock.CompareAndSwap(holder, uint64(w.localRank)+1) { // sync: bulk
			return nil
		}
		if err := w.pause(ctx, tries); err != nil {
			return err
		}
	}
}

func (w *window) beginBulk(ctx context.Context, t *target) error {
	c := t.control
	if err := w.takeBulkLock(ctx, c); err != nil {
		return err
	}
	for seat, rank := range w.localPeers {
		if err := w.awaitUpdaters(ctx, &c.updaters[seat*cacheLineWords], rank); err != nil {
			t.endBulk()
			return err
		}
	}
	t.raceUpdate()
	return nil
}

// awaitUpdaters waits until a neighbour has stopped using CPU atomics, or is dead.
func (w *window) awaitUpdaters(ctx context.Context, updaters *atomic.Uint64, rank int) error {
	for tries := 0; updaters.Load() != 0; tries++ { // sync: updaters
		if w.channel.HasFailed(rank) {
			return private.Evicted(w.comm)
		}
		if err := w.pause(ctx, tries); err != nil {
			return err
		}
	}
	return nil
}

func (t *target) endBulk() {
	t.raceUpdate()
	t.control.bulkLock.Store(0) // sync: bulk
}

// pause waits for another rank to finish an update, which takes microseconds unless that rank is not running.
func (w *window) pause(ctx context.Context, tries int) error {
	switch {
	case tries < 200:
		return nil
	case tries < 1000:
		runtime.Gosched()
		cpu.Yield()
	default:
		time.Sleep(min(time.Duration(tries-999), 20) * time.Millisecond)
	}
	return w.interrupted(ctx)
}

func (w *window) interrupted(ctx context.Context) error {
	if w.closing.Load() {
		return ErrClosed
	}
	return ctx.Err()
}
