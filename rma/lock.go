package rma

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/transport"
)

// LockKind says who else may hold a lock at the same time.
type LockKind uint8

// The kinds of lock.
const (
	Shared    LockKind = iota + 1 // others with Shared
	Exclusive                     // nobody
)

// Lock takes the lock on a target's part and opens an epoch on it. Ranks get the lock in the order in which they ask.
// It belongs to the rank: Shared is counted across its goroutines, and Exclusive makes them wait.
//
// If a rank dies holding the lock, what it guarded may be half written. From then on every Lock that would have to
// wait for that rank fails with a [*comm.RankFailedError].
func (w *Window[T]) Lock(ctx context.Context, kind LockKind, target int) error {
	if kind != Shared && kind != Exclusive {
		return fmt.Errorf("%d is not a kind of lock: use Shared or Exclusive", kind)
	}
	return w.withTarget(target, func(t *targetOf) error { return w.lock(ctx, t, &lockCall{kind: kind}) })
}

// Unlock completes this rank's operations on a target, and gives up the lock. It does that even if ctx has ended.
// The error of ctx then means that the target has not answered yet: the next holder still comes after the operations.
func (w *Window[T]) Unlock(ctx context.Context, target int) error {
	return w.withTarget(target, func(t *targetOf) error { return w.unlock(ctx, t, false) })
}

// withTarget runs a call on one target, unless that is ProcNull.
func (w *window) withTarget(rank int, call func(*target) error) error {
	if err := w.enter(); err != nil {
		return err
	}
	defer w.leave()
	t, err := w.find(rank)
	if t == nil {
		return err
	}
	return call(t)
}

// LockAll takes a Shared lock on every rank, in their order. It is not collective. If it fails it holds none.
func (w *Window[T]) LockAll(ctx context.Context) error {
	if err := w.enter(); err != nil {
		return err
	}
	defer w.leave()
	call := lockCall{kind: Shared, all: true}
	for rank := range w.targets {
		if err := w.lock(ctx, &w.targets[rank], &call); err != nil {
			_ = w.unlockRanksBelow(ctx, rank)
			return err
		}
	}
	w.lockAlls.Add(1)
	return nil
}

// UnlockAll is Unlock for a LockAll.
func (w *Window[T]) UnlockAll(ctx context.Context) error {
	if err := w.enter(); err != nil {
		return err
	}
	defer w.leave()
	for {
		open := w.lockAlls.Load()
		if open == 0 {
			return &EpochError{"UnlockAll", "this rank has not called LockAll"}
		}
		if w.lockAlls.CompareAndSwap(open, open-1) {
			return w.unlockRanksBelow(ctx, len(w.targets))
		}
	}
}

func (w *window) unlockRanksBelow(ctx context.Context, count int) error {
	var errs []error
	var remote []*target
	for rank := range count {
		if t := &w.targets[rank]; t.direct {
			errs = append(errs, w.unlock(ctx, t, true))
		} else {
			remote = append(remote, t)
		}
	}
	if remote != nil {
		errs = append(errs, inParallel(remote, func(t *target) error { return w.unlock(ctx, t, true) }))
	}
	return errors.Join(errs...)
}

func (w *window) lock(ctx context.Context, t *target, l *lockCall) error {
	if w.starting.Load() {
		return &EpochError{l.name(), "the epoch of a Start is open: call Complete first"}
	}
	if err := errors.Join(ctx.Err(), w.checkAlive(t.rank)); err != nil {
		return err
	}
	first, err := t.join(ctx, w.lifetime, l)
	if first {
		err = w.acquire(ctx, t, l.kind)
		if holder, ok := errors.AsType[*comm.RankFailedError](err); ok && !w.channel.HasFailed(holder.Rank) {
			private.NoteLeft(w.comm, holder.Rank) // no message has failed, so the transport has not said so
		}
	}
	if err == nil {
		t.openEpochs.Add(1)
		w.locks.Add(1)
		w.endFenceEpoch()
	}
	if first {
		t.finishChange(err == nil, l.all)
	}
	return err
}

func (w *window) acquire(ctx context.Context, t *target, kind LockKind) error {
	if t.direct {
		result, err := locker{w, t, w.localRank}.acquire(ctx, kind)
		if err != nil || result.Problem == noProblem {
			return err
		}
		return w.unlessEvicted(result.err(t))
	}
	h := header{Call: callLock, Lock: kind, Reply: w.nextReplyTag(callLock)}
	if err := w.send(ctx, t, h, nil); err != nil {
		return err
	}
	result := make([]outcome, 1)
	err := w.awaitReply(ctx, t, h, elem.Bytes(result))
	if err == nil && result[0].Problem == noProblem {
		err = t.messageError(ctx, w.channel.Send(ctx, bytesOf(nil), t.rank, tagLockAck, transport.Standard))
	}
	if err != nil {
		w.channel.Isend(bufferFor(header{Call: callUnlock}), t.rank, tagRequest, transport.Standard)
		return withdrawnError(ctx, err)
	}
	return result[0].err(t)
}

// unlockTimeout is how long an Unlock whose context has ended still waits for the target's word.
const unlockTimeout = 500 * time.Millisecond

func (w *window) unlock(ctx context.Context, t *target, all bool) error {
	had, last := t.leave(all)
	if !had {
		return &EpochError{"Unlock", fmt.Sprintf("this rank has not called Lock on rank %d", t.rank)}
	}
	t.openEpochs.Add(-1)
	w.locks.Add(-1)
	if last {
		defer t.finishChange(false, all)
	}
	if t.direct {
		if last {
			locker{w, t, w.localRank}.release()
		}
		return nil
	}
	graced, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(unlockTimeout, cancel) })()
	finish := w.flush
	if last {
		finish = w.unlockRemote
	}
	err := finish(graced, t)
	if ended(graced, err) {
		return ctx.Err()
	}
	return err
}

// unlockRemote needs no flush of its own, since the target takes requests in order.
func (w *window) unlockRemote(ctx context.Context, t *target) error {
	sent, h := t.sent.Load(), header{Call: callUnlock, Reply: w.nextReplyTag(callUnlock)}
	w.channel.Isend(bufferFor(h), t.rank, tagRequest, transport.Standard) // it goes on if the waits below end
	requestErr := w.flushLocal(ctx, t)
	result := make([]outcome, 1)
	if err := w.awaitReply(ctx, t, h, elem.Bytes(result)); err != nil {
		return err
	}
	t.flushed.Store(sent)
	return errors.Join(requestErr, result[0].err(t))
}
