package rma

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// This file has passive target synchronization, in which only the origin makes calls.
//
// Lock first joins the rank's other goroutines (locallock.go). The first of them acquires the target's ticket lock
// (ticketlock.go): itself if the target is direct, and otherwise through a proxy in the target's process.
// Lock, Put and Unlock on a target on another node take these steps:
//
//	   origin                                    target
//	1  acquireRemote sends callLock        ->    server.handle starts a lock proxy (lockproxy.go)
//	2                                            the proxy queues for the ticket lock, in locker.acquire
//	3  acquireRemote gets the grant        <-    the proxy replies, in grant
//	4  acquireRemote sends tagLockAck      ->    the proxy now holds the lock, and watches for the origin's death
//	5  Put sends callPut, in sendUpdate    ->    server.access copies the data, and does not reply
//	6  releaseRemote sends callUnlock      ->    server.handle ends the proxy, which releases the ticket lock
//	7  releaseRemote gets the outcome      <-    server.handle replies
//
// The server handles an origin's requests in order, so step 6 also flushes step 5.

// LockKind says who else may hold a lock at the same time.
type LockKind uint8

// The kinds of lock.
const (
	Shared    LockKind = iota + 1 // other ranks may hold a Shared lock too
	Exclusive                     // no other rank may hold any lock
)

// Lock takes the lock on a target's part and opens an epoch on it, as MPI_Win_lock does. Ranks get the lock in the
// order in which they ask. The lock belongs to the rank: its goroutines share a Shared lock, and take turns at an
// Exclusive one.
//
// If a rank dies holding the lock, the data that the lock guarded may be half written. From then on every Lock that
// would have to wait for that rank fails with a [*comm.RankFailedError].
func (w *Window[T]) Lock(ctx context.Context, kind LockKind, target int) error {
	if kind != Shared && kind != Exclusive {
		return fmt.Errorf("%d is not a kind of lock: use Shared or Exclusive", kind)
	}
	return w.withTarget(target, func(t *targetState) error { return w.lock(ctx, t, &lockCall{name: "Lock", kind: kind}) })
}

// Unlock completes this rank's operations on a target and releases the lock, as MPI_Win_unlock does. It releases the
// lock even if ctx has ended. The error of ctx then means only that the target has not answered yet. The operations
// still take effect before those of the next holder.
func (w *Window[T]) Unlock(ctx context.Context, target int) error {
	return w.withTarget(target, func(t *targetState) error { return w.unlock(ctx, t, false) })
}

// withTarget runs call on one target, between enter and leave. For ProcNull it does nothing.
func (w *window) withTarget(rank int, call func(*targetState) error) error {
	if err := w.enter(); err != nil {
		return err
	}
	defer w.endCall()
	t, err := w.find(rank)
	if t == nil {
		return err
	}
	return call(t)
}

// LockAll takes a Shared lock on every rank, in rank order, as MPI_Win_lock_all does. It is not collective. If it fails
// it holds no lock.
func (w *Window[T]) LockAll(ctx context.Context) error {
	if err := w.enter(); err != nil {
		return err
	}
	defer w.endCall()
	call := lockCall{name: "LockAll", kind: Shared, all: true}
	for rank := range w.targets {
		if err := w.lock(ctx, &w.targets[rank], &call); err != nil {
			_ = w.unlockRanksBelow(ctx, rank)
			return err
		}
	}
	w.lockAlls.Add(1)
	return nil
}

// UnlockAll releases the locks of a LockAll, each as Unlock would.
func (w *Window[T]) UnlockAll(ctx context.Context) error {
	if err := w.enter(); err != nil {
		return err
	}
	defer w.endCall()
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

// unlockRanksBelow undoes a LockAll on ranks 0 to count-1. The round trips to remote targets overlap.
func (w *window) unlockRanksBelow(ctx context.Context, count int) error {
	var errs []error
	var remote []*targetState
	for rank := range count {
		if t := &w.targets[rank]; t.direct {
			errs = append(errs, w.unlock(ctx, t, true))
		} else {
			remote = append(remote, t)
		}
	}
	if remote != nil {
		errs = append(errs, inParallel(remote, func(t *targetState) error { return w.unlock(ctx, t, true) }))
	}
	return errors.Join(errs...)
}

// lock is the body of Lock and LockAll, for one target.
func (w *window) lock(ctx context.Context, t *targetState, l *lockCall) error {
	if w.starting.Load() {
		return &EpochError{l.name, startIsOpen}
	}
	if err := errors.Join(ctx.Err(), w.checkAlive(t.rank)); err != nil {
		return err
	}
	first, err := t.join(ctx, w.lifetime, l)
	if first {
		err = w.acquire(ctx, t, l.kind)
		if holder, ok := errors.AsType[*comm.RankFailedError](err); ok && !w.group.HasFailed(holder.Rank) {
			w.group.ReportPeerLeft(holder.Rank) // the holder closed the window, and no failed message has told the launcher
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

// acquire takes a target's ticket lock for this rank.
func (w *window) acquire(ctx context.Context, t *targetState, kind LockKind) error {
	if !t.direct {
		return w.acquireRemote(ctx, t, kind)
	}
	result, err := locker{w, t, w.localRank}.acquire(ctx, kind)
	if err != nil || result.Problem == noProblem {
		return err
	}
	return w.unlessEvicted(result.err(t))
}

// acquireRemote asks the target's server for the lock, and acknowledges the grant. If it fails on the way, it withdraws
// the request with a callUnlock.
func (w *window) acquireRemote(ctx context.Context, t *targetState, kind LockKind) error {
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
		w.sendAsync(bufferFor(header{Call: callUnlock}), t.rank, tagRequest)
		return withdrawnError(ctx, err)
	}
	return result[0].err(t)
}

// unlockTimeout is how long an Unlock still waits for the target's reply after its context has ended.
const unlockTimeout = 500 * time.Millisecond

// unlock is the body of Unlock and UnlockAll, for one target. Only the rank's last holder releases the ticket lock. The
// others just flush.
func (w *window) unlock(ctx context.Context, t *targetState, all bool) error {
	had, last := t.dropHold(all)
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
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(unlockTimeout, cancel) })()
	finish := w.flush
	if last {
		finish = w.releaseRemote
	}
	err := finish(extended, t)
	if ended(extended, err) {
		return ctx.Err()
	}
	return err
}

// releaseRemote sends callUnlock and waits for the reply. It sends no flush, because the server handles requests in
// order.
func (w *window) releaseRemote(ctx context.Context, t *targetState) error {
	sent := t.sent.Load()
	h := header{Call: callUnlock, Reply: w.nextReplyTag(callUnlock)}
	w.sendAsync(bufferFor(h), t.rank, tagRequest) // the send goes on even if ctx ends
	requestErr := w.flushLocal(ctx, t)
	result := make([]outcome, 1)
	if err := w.awaitReply(ctx, t, h, elem.Bytes(result)); err != nil {
		return err
	}
	t.flushed.Store(sent)
	return errors.Join(requestErr, result[0].err(t))
}
