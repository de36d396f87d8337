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
	fewElements = 8
	bulkPiece   = 256 * size.KiB // others get a turn between pieces
)

func hasAtomics[T comm.Number]() bool { return elem.Size[T]() >= 4 }

// accumulate updates a direct target. Old may be nil, and so may src for NoOp.
func accumulate[T comm.Number](ctx context.Context, w *window, t *target, offset int, src, old []T, op comm.Op) error {
	dst := elem.Slice[T](t.memory)[offset:][:max(len(src), len(old))]
	if len(dst) <= fewElements && hasAtomics[T]() {
		if err := w.startUpdating(ctx, t); err != nil {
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
		t.stopUpdating()
		return nil
	}
	if src != nil && old != nil && elem.Address(elem.Bytes(src)) == elem.Address(elem.Bytes(old)) {
		src = append([]T(nil), src...)
	}
	for from := 0; from < len(dst); from += bulkPiece / w.elem {
		to := min(from+bulkPiece/w.elem, len(dst))
		if err := w.runStep(ctx, t, from > 0, func(ctx context.Context) error { return w.takeBulk(ctx, t) }); err != nil {
			return err
		}
		if old != nil {
			copy(old[from:to], dst[from:to])
		}
		if src != nil {
			reduce.Apply(op, dst[from:to], dst[from:to], src[from:to])
		}
		t.releaseBulk()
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
		if reduce.Apply(op, one(&next), one(&old), one(&next)); atomicSwapIf(p, old, next) {
			return old
		}
	}
}

func compareAndSwap[T comm.Number](ctx context.Context, w *window, t *target, offset int, expected, v T) (old T, err error) {
	p := element[T](t.memory, offset)
	if !hasAtomics[T]() {
		if err = w.takeBulk(ctx, t); err == nil {
			if old = *p; old == expected {
				*p = v
			}
			t.releaseBulk()
		}
		return old, err
	}
	if err = w.startUpdating(ctx, t); err == nil {
		for old = atomicLoad(p); old == expected && !atomicSwapIf(p, old, v); {
			old = atomicLoad(p)
		}
		t.stopUpdating()
	}
	return old, err
}

// tryUpdating announces the use of CPU atomics. If it reports false, waitToUpdate must follow.
func (t *target) tryUpdating() bool {
	t.updating.Add(1)                  // sync: updaters
	free := t.control.bulk.Load() == 0 // sync: bulk
	t.showUpdate()
	return free
}

func (t *target) stopUpdating() {
	t.showUpdate()
	t.updating.Add(^uint64(0)) // sync: updaters
}

// waitToUpdate takes a turn at the bulk word, rather than wait to see it free, so a run of bulk updates cannot starve it.
func (w *window) waitToUpdate(ctx context.Context, t *target) error {
	t.stopUpdating()
	if err := w.claimBulk(ctx, t.control); err != nil {
		return err
	}
	t.updating.Add(1)
	t.releaseBulk()
	return nil
}

func (w *window) startUpdating(ctx context.Context, t *target) error {
	if t.tryUpdating() {
		return nil
	}
	return w.waitToUpdate(ctx, t)
}

// claimBulk takes the word over from a dead rank: each element that it left has either its old value or its new.
func (w *window) claimBulk(ctx context.Context, c *control) error {
	for tries := 0; ; tries++ {
		holder := c.bulk.Load()
		free := holder == 0
		if !free && w.channel.HasFailed(w.neighbours[holder-1]) {
			if err := private.Evicted(w.comm); err != nil {
				return err
			}
			free = true
		}
		if free && c.bulk.CompareAndSwap(holder, uint64(w.seat)+1) { // sync: bulk
			return nil
		}
		if err := w.pause(ctx, tries); err != nil {
			return err
		}
	}
}

func (w *window) takeBulk(ctx context.Context, t *target) error {
	c := t.control
	if err := w.claimBulk(ctx, c); err != nil {
		return err
	}
	for seat, rank := range w.neighbours {
		if err := w.awaitUpdaters(ctx, &c.updaters[seat*spacing], rank); err != nil {
			t.releaseBulk()
			return err
		}
	}
	t.showUpdate()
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

func (t *target) releaseBulk() {
	t.showUpdate()
	t.control.bulk.Store(0) // sync: bulk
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
