package rma

import (
	"context"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/biased"
)

// localLock shares a rank's lock on one target among the rank's goroutines. The ticket lock knows only ranks. The first
// goroutine to call Lock acquires the ticket lock, further readers join without touching it, and the last to call
// Unlock releases it.
type localLock struct {
	mu              *biased.Mutex // the window's, which guards the other fields
	kind            LockKind
	locks, lockAlls int           // how many calls of Lock, and of LockAll, hold the lock
	changing        bool          // a goroutine is acquiring or releasing the ticket lock
	changed         chan struct{} // closed when changing turns false or the lock is released; nil if nobody waits
	readerBackoff
}

// readerBackoff keeps a rank's readers from starving the writers of other ranks, which they would do if their epochs
// always overlapped. After joinsBeforeBackoff readers have joined, new ones pause so that the holders can finish and
// release the ticket lock. The pause is bounded, because a holder may be waiting for one of the new readers.
type readerBackoff struct {
	joins        int       // the readers that have joined since the last pause
	backoffs     int       // the pauses that have passed without a release
	backoffUntil time.Time // when the current pause ends, or zero
}

const (
	joinsBeforeBackoff = 32
	firstReaderBackoff = 5 * time.Millisecond
	maxReaderBackoffs  = 8 // each backoff doubles the pause, and quadruples the joins before the next
)

// lockCall is one call of Lock or LockAll.
type lockCall struct {
	name string // for errors
	kind LockKind
	all  bool
	// backoffUntil is set by the call's first pause, so that the pauses of a LockAll at many targets do not add up.
	backoffUntil time.Time
}

func (h *localLock) count(all bool) *int {
	if all {
		return &h.lockAlls
	}
	return &h.locks
}

// mayJoin reports whether a reader may share the lock now, or else how long it should pause. The caller holds h.mu.
func (h *localLock) mayJoin(l *lockCall) (bool, time.Duration) {
	// A Lock inside a LockAll never pauses, because the LockAll holds the ticket lock anyway.
	if h.lockAlls > 0 && !l.all || h.joins < joinsBeforeBackoff<<(2*h.backoffs) {
		h.joins++
		return true, 0
	}
	if h.backoffUntil.IsZero() {
		if l.backoffUntil.IsZero() {
			l.backoffUntil = time.Now().Add(firstReaderBackoff << h.backoffs)
		}
		h.backoffUntil = l.backoffUntil
	}
	if left := time.Until(h.backoffUntil); left > 0 {
		return false, left
	}
	h.readerBackoff = readerBackoff{backoffs: min(h.backoffs+1, maxReaderBackoffs)}
	return true, 0
}

// isFree reports whether the rank neither holds the ticket lock nor is acquiring or releasing it. The caller holds h.mu.
func (h *localLock) isFree() bool { return !h.changing && h.locks+h.lockAlls == 0 }

// beFirst makes the caller the goroutine that acquires the ticket lock. The caller holds h.mu.
func (h *localLock) beFirst(kind LockKind) {
	h.kind, h.changing, h.readerBackoff = kind, true, readerBackoff{}
}

// tryBeFirst is join for a caller that neither waits nor shares. It reports first.
func (h *localLock) tryBeFirst(kind LockKind) (first bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	first = h.isFree()
	if first {
		h.beFirst(kind)
	}
	return first
}

// join waits until the caller shares a lock that the rank already holds, or until the rank holds none. In the second
// case it reports first, and the caller must acquire the ticket lock and then call finishChange.
func (h *localLock) join(ctx, lifetime context.Context, l *lockCall) (first bool, err error) {
	for {
		var timeout <-chan time.Time
		h.mu.Lock()
		switch {
		case h.changing:
		case h.isFree():
			h.beFirst(l.kind)
			h.mu.Unlock()
			return true, nil
		case l.kind == Shared && h.kind == Shared:
			ok, wait := h.mayJoin(l)
			if ok {
				*h.count(l.all)++
				h.mu.Unlock()
				return false, nil
			}
			timeout = time.After(wait)
		}
		if h.changed == nil {
			h.changed = make(chan struct{})
		}
		changed := h.changed
		h.mu.Unlock()
		select {
		case <-changed:
		case <-timeout:
		case <-ctx.Done():
			return false, ctx.Err()
		case <-lifetime.Done():
			return false, ErrClosed
		}
	}
}

// dropHold undoes one join. It reports whether there was one to undo, and whether it was the last. If it was the last, the
// caller must release the ticket lock and then call finishChange.
func (h *localLock) dropHold(all bool) (had, last bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if *h.count(all) == 0 {
		return false, false
	}
	*h.count(all)--
	h.changing = h.locks+h.lockAlls == 0
	return true, h.changing
}

// finishChange wakes the goroutines that waited while the caller acquired or released the ticket lock. Holding says
// whether the caller now holds the lock.
func (h *localLock) finishChange(holding, all bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changing = false
	if holding {
		*h.count(all)++
	}
	h.wakeWaiters()
}

// wakeWaiters makes the goroutines that wait in join look again. The caller holds h.mu.
func (h *localLock) wakeWaiters() {
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}
