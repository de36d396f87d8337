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
// Lock, Put and Unlock on a target on another node take two round trips, because Lock returns only with the lock held:
//
//	   origin                                    target
//	1  acquireRemote sends callLock        ->    startProxy takes the lock (lockproxy.go)
//	2  awaitGrant gets the grant           <-    grantInHandler replies
//	   and sends tagLockAck                ->    the origin now counts as the holder, and the proxy watches for its death
//	3  Put queues callPut, in sendUpdate
//	4  startUnlock sends callUnlock        ->    server.access copies the data, and endProxy releases the lock
//	5  finishFlush gets the outcome        <-    server.onRequest replies
//
// The server handles an origin's requests in order, so step 4 also flushes step 3. If the lock is not free in step 1,
// the proxy's goroutine queues for it and replies, in grant. A large Put in step 3 is sent at once: see sendPut.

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
	if uint(target) < uint(len(w.targets)) && ctx.Err() == nil && w.tryLockDirect(&w.targets[target], kind, false) {
		return nil
	}
	return w.withTarget(target, func(t *targetState) error { return w.lock(ctx, t, &lockCall{name: "Lock", kind: kind}) })
}

// Unlock completes this rank's operations on a target and releases the lock, as MPI_Win_unlock does. It releases the
// lock even if ctx has ended. The error of ctx then means only that the target has not answered yet. The operations
// still take effect before those of the next holder.
func (w *Window[T]) Unlock(ctx context.Context, target int) error {
	if uint(target) < uint(len(w.targets)) && w.targets[target].direct {
		return w.unlockDirect(&w.targets[target], false)
	}
	return w.withTarget(target, func(t *targetState) error { return w.unlockRemote(ctx, []*targetState{t}, false) })
}

// withTarget runs call on one target, between enter and endCall. For ProcNull it does nothing.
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

// LockAll takes a Shared lock on every rank, as MPI_Win_lock_all does. If it has to wait for any, it takes them in rank
// order. It is not collective. If it fails it holds no lock.
func (w *Window[T]) LockAll(ctx context.Context) error {
	if err := w.enter(); err != nil {
		return err
	}
	defer w.endCall()
	if len(w.remote) > 1 && w.tryLockAll(ctx) {
		w.lockAlls.Add(1)
		return nil
	}
	call := lockCall{name: "LockAll", kind: Shared, all: true}
	for rank := range w.targets {
		if ctx.Err() == nil && w.tryLockDirect(&w.targets[rank], Shared, true) {
			continue
		}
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

// unlockRanksBelow undoes a LockAll on ranks 0 to count-1.
func (w *window) unlockRanksBelow(ctx context.Context, count int) error {
	targets := make([]*targetState, 0, usualGroup)
	for rank := range count {
		targets = append(targets, &w.targets[rank])
	}
	return w.unlockEach(ctx, targets)
}

// unlockEach undoes a LockAll on some targets. The round trips to remote targets overlap.
func (w *window) unlockEach(ctx context.Context, targets []*targetState) (err error) {
	var remote []*targetState
	for _, t := range targets {
		if t.direct {
			err = errors.Join(err, w.unlockDirect(t, true))
		} else {
			remote = append(remote, t)
		}
	}
	if remote != nil {
		err = errors.Join(err, w.unlockRemote(ctx, remote, true))
	}
	return err
}

// tryLockAll is the fast path of LockAll, in which the round trips to all targets overlap. It takes all the locks or none,
// and reports which. It queues for no lock, so it cannot deadlock although it takes them in no order.
func (w *window) tryLockAll(ctx context.Context) bool {
	var held []*targetState
	var asked []confirmation
	for rank := range w.targets {
		t := &w.targets[rank]
		if ctx.Err() == nil && w.tryLockDirect(t, Shared, true) {
			held = append(held, t)
			continue
		}
		if t.direct || w.starting.Load() || w.group.HasFailed(rank) || !t.tryBeFirst(Shared) {
			break
		}
		h := header{Call: callTryLock, Lock: Shared, Reply: w.nextReplyTag(callTryLock)}
		if w.send(ctx, t, h, nil) != nil {
			t.finishChange(false, true)
			break
		}
		asked = append(asked, confirmation{target: t, header: h})
	}
	for _, c := range asked {
		granted := w.awaitGrant(ctx, c.target, c.header) == nil
		if granted {
			w.countEpochs(1, c.target)
			held = append(held, c.target)
		}
		c.target.finishChange(granted, true)
	}
	if len(held) < len(w.targets) {
		_ = w.unlockEach(ctx, held) // the caller's next attempt meets any error again
		return false
	}
	w.noteLocked()
	return true
}

// tryLockDirect is the fast path of lock, for a direct target whose lock this rank does not hold, and need not wait for.
// It reports whether it has taken the lock. It does not call enter, since Close takes the mutex before it unmaps anything.
func (w *window) tryLockDirect(t *targetState, kind LockKind, all bool) bool {
	if !t.direct || w.starting.Load() || w.group.HasFailed(t.rank) {
		return false
	}
	h := &t.localLock
	h.mu.Lock()
	taken := h.isFree() && !w.isClosed() && w.lockerAt(t).tryAcquire(kind)
	if taken {
		h.kind, h.readerBackoff = kind, readerBackoff{}
		*h.count(all)++
		t.countEpoch(1)
		w.noteLocked()
	}
	h.mu.Unlock()
	return taken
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
		w.countEpochs(1, t)
		w.noteLocked()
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
	result, err := w.lockerAt(t).acquire(ctx, kind)
	if err != nil || result.Problem == noProblem {
		return err
	}
	return w.unlessEvicted(result.err(t))
}

// acquireRemote asks the target's server for the lock, and waits for it.
func (w *window) acquireRemote(ctx context.Context, t *targetState, kind LockKind) error {
	h := header{Call: callLock, Lock: kind, Reply: w.nextReplyTag(callLock)}
	if err := w.send(ctx, t, h, nil); err != nil {
		return err
	}
	return w.awaitGrant(ctx, t, h)
}

// awaitGrant receives the reply to a request for a lock, and acknowledges a grant. If it fails on the way, it withdraws
// the request with a callUnlock.
//
// The acknowledgement is not batched: a rank that died with it unsent would not count as the holder, although it may have
// changed other data that the lock guards.
func (w *window) awaitGrant(ctx context.Context, t *targetState, h header) error {
	result := make([]outcome, 1)
	err := w.awaitReply(ctx, t, h, elem.Bytes(result), nil)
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

func notLocked(t *targetState) error {
	return &EpochError{"Unlock", fmt.Sprintf("this rank has not called Lock on rank %d", t.rank)}
}

// unlockDirect is the body of Unlock and UnlockAll for a direct target. Only the rank's last holder releases the ticket
// lock. Like tryLockDirect, it does not call enter.
func (w *window) unlockDirect(t *targetState, all bool) (err error) {
	h := &t.localLock
	h.mu.Lock()
	switch {
	case w.isClosed():
		err = ErrClosed
	case *h.count(all) == 0:
		err = notLocked(t)
	default:
		*h.count(all)--
		t.countEpoch(-1)
		if h.locks+h.lockAlls == 0 {
			w.lockerAt(t).release()
			h.wakeWaiters()
		} else {
			w.fenceStores() // as the release does
		}
	}
	h.mu.Unlock()
	return err
}

// unlockRemote is the body of Unlock and UnlockAll for remote targets. Only the rank's last holder releases a ticket lock.
// The others just flush.
func (w *window) unlockRemote(ctx context.Context, targets []*targetState, all bool) error {
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(unlockTimeout, cancel) })()
	var errs []error
	started := make([]confirmation, 0, len(targets))
	for _, t := range targets {
		had, last := t.dropHold(all)
		if !had {
			errs = append(errs, notLocked(t))
			continue
		}
		w.countEpochs(-1, t)
		if last {
			started = append(started, w.startUnlock(t))
		} else {
			started = append(started, w.startFlush(extended, t))
		}
	}
	for _, c := range started {
		err := w.finishFlush(extended, c)
		if ended(extended, err) {
			err = ctx.Err()
		}
		errs = append(errs, err)
		if c.header.Call == callUnlock {
			c.target.finishChange(false, all)
		}
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

// startUnlock sends callUnlock, which goes on even if the caller's context ends. It sends no flush, because the server
// handles requests in order.
func (w *window) startUnlock(t *targetState) confirmation {
	c := confirmation{target: t, sent: t.sent.Load(), header: header{Call: callUnlock, Reply: w.nextReplyTag(callUnlock)}}
	w.sendAsync(bufferFor(c.header), t.rank, tagRequest)
	return c
}
