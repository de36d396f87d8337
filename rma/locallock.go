package rma

import (
	"context"
	"sync"
	"time"
)

// localLock is how this rank's goroutines share its one claim on a target's lock.
type localLock struct {
	mu       sync.Mutex
	kind     LockKind
	locks    int  // the Locks that have it
	lockAlls int  // and the LockAlls
	changing bool // the claim is being made or given up
	changed  chan struct{}

	// Readers that overlap for ever would keep the claim from every writer. So now and then newcomers stand back
	// for it to lapse. They cannot wait for that without end, since a holder may be waiting for one of them.
	joins, backoffs int
	backoffUntil    time.Time // until when; zero if they are not
}

const (
	joinsBeforeBackoff = 32
	firstReaderBackoff = 5 * time.Millisecond
	maxReaderBackoffs  = 8 // each is twice as long as the one before, and four times as rare
)

// lockCall is one call of Lock or LockAll.
type lockCall struct {
	kind LockKind
	all  bool
	// backoffUntil is set by its first stand-back, so that those of a LockAll at many targets do not add up.
	backoffUntil time.Time
}

func (l *lockCall) name() string {
	if l.all {
		return "LockAll"
	}
	return "Lock"
}

func (h *localLock) count(all bool) *int {
	if all {
		return &h.lockAlls
	}
	return &h.locks
}

// mayJoin reports whether a reader may share the claim now, or else how long it should stand back.
func (h *localLock) mayJoin(l *lockCall) (bool, time.Duration) {
	// A Lock within a LockAll does not prolong the claim.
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
	h.joins, h.backoffs, h.backoffUntil = 0, min(h.backoffs+1, maxReaderBackoffs), time.Time{}
	return true, 0
}

// join waits until the caller shares the rank's claim, or is the one to make it, and must then call settle.
func (h *localLock) join(ctx, life context.Context, l *lockCall) (first bool, err error) {
	for {
		var timeout <-chan time.Time
		h.mu.Lock()
		switch {
		case h.changing:
		case h.locks+h.lockAlls == 0:
			h.kind, h.changing, h.joins, h.backoffs, h.backoffUntil = l.kind, true, 0, 0, time.Time{}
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
		case <-life.Done():
			return false, ErrClosed
		}
	}
}

// leave reports whether the caller had a share, and whether it was the last. The last gives the claim up, and calls settle.
func (h *localLock) leave(all bool) (had, last bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if *h.count(all) == 0 {
		return false, false
	}
	*h.count(all)--
	h.changing = h.locks+h.lockAlls == 0
	return true, h.changing
}

// finishChange ends a change, after which the caller has a share or not.
func (h *localLock) finishChange(holding, all bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.changing = false; holding {
		*h.count(all)++
	}
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}
