package rma

import (
	"context"
	"sync"
	"time"
)

// hold is how this rank's goroutines share its one claim on a target's lock.
type hold struct {
	mu       sync.Mutex
	kind     LockKind
	single   int  // the Locks that have it
	all      int  // and the LockAlls
	changing bool // the claim is being made or given up
	changed  chan struct{}

	// Readers that overlap for ever would keep the claim from every writer. So now and then newcomers stand back
	// for it to lapse. They cannot wait for that without end, since a holder may be waiting for one of them.
	joins, standBacks int
	standingBack      time.Time // until when; zero if they are not
}

const (
	joinsBeforeStandingBack = 32
	firstStandBack          = 5 * time.Millisecond
	maxStandBacks           = 8 // each is twice as long as the one before, and four times as rare
)

// locking is one call of Lock or LockAll.
type locking struct {
	kind LockKind
	all  bool
	// standBackUntil is set by its first stand-back, so that those of a LockAll at many targets do not add up.
	standBackUntil time.Time
}

func (l *locking) name() string {
	if l.all {
		return "LockAll"
	}
	return "Lock"
}

func (h *hold) count(all bool) *int {
	if all {
		return &h.all
	}
	return &h.single
}

// mayJoin reports whether a reader may share the claim now, or else how long it should stand back.
func (h *hold) mayJoin(l *locking) (bool, time.Duration) {
	// A Lock within a LockAll does not prolong the claim.
	if h.all > 0 && !l.all || h.joins < joinsBeforeStandingBack<<(2*h.standBacks) {
		h.joins++
		return true, 0
	}
	if h.standingBack.IsZero() {
		if l.standBackUntil.IsZero() {
			l.standBackUntil = time.Now().Add(firstStandBack << h.standBacks)
		}
		h.standingBack = l.standBackUntil
	}
	if left := time.Until(h.standingBack); left > 0 {
		return false, left
	}
	h.joins, h.standBacks, h.standingBack = 0, min(h.standBacks+1, maxStandBacks), time.Time{}
	return true, 0
}

// join waits until the caller shares the rank's claim, or is the one to make it, and must then call settle.
func (h *hold) join(ctx, life context.Context, l *locking) (first bool, err error) {
	for {
		var timeout <-chan time.Time
		h.mu.Lock()
		switch {
		case h.changing:
		case h.single+h.all == 0:
			h.kind, h.changing, h.joins, h.standBacks, h.standingBack = l.kind, true, 0, 0, time.Time{}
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
func (h *hold) leave(all bool) (had, last bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if *h.count(all) == 0 {
		return false, false
	}
	*h.count(all)--
	h.changing = h.single+h.all == 0
	return true, h.changing
}

// settle ends a change, after which the caller has a share or not.
func (h *hold) settle(holding, all bool) {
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
