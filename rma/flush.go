package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
)

// Flush completes this rank's operations on a target, at both the origin and the target, as MPI_Win_flush does. It
// needs an epoch on the target.
func (w *Window[T]) Flush(ctx context.Context, target int) error {
	w.fenceStores()
	if uint(target) < uint(len(w.targets)) {
		if t := &w.targets[target]; t.direct && w.isOpen(t) && !w.closing.Load() && !w.group.HasFailed(target) {
			return nil
		}
	}
	return w.flushOne(ctx, "Flush", target, (*window).flush)
}

// FlushLocal completes this rank's operations on a target at the origin only, which finishes their requests.
func (w *Window[T]) FlushLocal(ctx context.Context, target int) error {
	return w.flushOne(ctx, "FlushLocal", target, (*window).flushLocal)
}

// FlushAll is Flush on every target on which an epoch is open. It needs at least one.
func (w *Window[T]) FlushAll(ctx context.Context) error {
	if err := w.checkAnyEpoch("FlushAll"); err != nil {
		return err
	}
	w.fenceStores()
	return w.flushAll(ctx, w.isOpen)
}

// FlushLocalAll is FlushLocal on every target on which an epoch is open. It needs at least one.
func (w *Window[T]) FlushLocalAll(ctx context.Context) error {
	if err := w.checkAnyEpoch("FlushLocalAll"); err != nil {
		return err
	}
	var errs []error
	for _, t := range w.remote {
		if w.isOpen(t) {
			errs = append(errs, w.flushLocal(ctx, t))
		}
	}
	return errors.Join(errs...)
}

// fenceStores completes the short operations on direct targets. If the caller finds unfenced cleared by another goroutine, its own
// store to that word has left its CPU, and so has the data before it.
func (w *window) fenceStores() {
	if w.unfenced.Load() != 0 {
		cpu.StoreRelease(&w.unfenced, 0)
		cpu.Fence()
	}
}

// flushOne touches no window memory, so it does not call enter. It has nothing to do for a direct target, for which no
// request is ever open.
func (w *window) flushOne(ctx context.Context, call string, rank int, flush func(*window, context.Context, *targetState) error) error {
	t, err := w.find(rank)
	switch {
	case w.closing.Load():
		return ErrClosed
	case t == nil:
		return err
	case !w.isOpen(t):
		return noEpoch(call, rank)
	}
	if err := w.checkAlive(rank); err != nil || t.direct {
		return err
	}
	return flush(w, ctx, t)
}

func (w *window) checkAnyEpoch(call string) error {
	switch {
	case w.closing.Load():
		return ErrClosed
	case !w.fenced.Load() && !w.starting.Load() && !w.holdsLock():
		return &EpochError{call, "no epoch is open: call Lock, LockAll, Fence or Start first"}
	}
	return nil
}
