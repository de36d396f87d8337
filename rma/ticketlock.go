package rma

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/transport"
)

// A target's lock is a queue in its control block. A party draws a ticket, and has the lock once no claim with
// an earlier ticket conflicts with its own. So it is first come, first served, and readers cannot starve a writer.
// Each party writes only its own claim, so a death leaves nothing half done, and shows who held the lock.
// The one exception is the claim of a rank that has finalized, which a waiter ends for it.
type lockSlot struct {
	state    atomic.Uint64 // the ticket, above these bits; 0 for none
	waitsFor atomic.Uint32 // 1 + the seat whose party is to wake this one, or 0
	origin   atomic.Uint32 // the rank that the seat stands for, if it is not a neighbour's
}

const (
	slotRequested = 1 << iota // with ticket 0 while one is being drawn, which puts it ahead of all
	slotExclusive
	slotHeld
	slotDead    // a guest died holding it
	slotClosed  // its rank closed the window holding it
	ticketShift = 8
)

// abandoned returns what becomes of the claim of a rank that gives up the window.
// An exclusive one stays, as what it guards may be half written.
func abandoned(claim uint64) uint64 {
	const writing = slotHeld | slotExclusive
	if claim&writing == writing {
		return claim | slotClosed
	}
	return 0
}

// locker is a seat at a target on this node: this rank's, or at its own part, a guest's.
type locker struct {
	window *window
	target *target
	index  int
}

func (p locker) slot() *lockSlot { return &p.target.control.slots[p.index] }

func (p locker) slots() []lockSlot {
	c := p.target.control
	return c.slots[:len(p.window.localPeers)+int(c.proxies.Load())]
}

// wakeAddress returns the rank whose process acts for a seat, and the tag that wakes it.
func (p locker) wakeAddress(seat int) (rank, tag int) {
	if seat < len(p.window.localPeers) {
		return p.window.localPeers[seat], tagWakeLocal + p.target.rank
	}
	return p.target.rank, tagWakeProxy + seat
}

// rescanInterval is how often a sleeper looks for a death further up the queue than the party that is to wake it.
const rescanInterval = 500 * time.Millisecond

// acquire waits for the lock. Unless the outcome is fine and there is no error, it withdraws the claim.
func (p locker) acquire(ctx context.Context, kind LockKind) (result outcome, err error) {
	own, claim := p.slot(), uint64(slotRequested)
	if kind == Exclusive {
		claim |= slotExclusive
	}
	if own.state.Load()&(slotDead|slotClosed) != 0 {
		return outcome{Problem: withdrawn}, nil
	}
	own.state.Store(claim)
	claim |= p.target.control.tickets.Add(1) << ticketShift
	own.state.Store(claim) // sync: claim
	p.wakeSuccessors()     // any that met the claim without its ticket
	for {
		var ahead int
		var seen uint64
		if ahead, seen, result = p.findPredecessor(claim); ahead < 0 && result.Problem == noProblem {
			own.state.Store(claim | slotHeld)
			// The others pass over the waiting claim of an evicted rank. Either they see this one held, or this rank sees its eviction.
			if !p.window.channel.IsEvicted() {
				p.target.raceLock(claim)
				return result, nil
			}
			result = outcome{Problem: holderFailed, Rank: int64(p.window.rank)}
		}
		if result.Problem == noProblem {
			err = p.waitFor(ctx, claim, ahead, seen)
		}
		if result.Problem != noProblem || err != nil {
			p.release()
			return result, err
		}
	}
}

// findPredecessor returns the nearest seat ahead whose claim conflicts, and that claim; or -1.
func (p locker) findPredecessor(mine uint64) (ahead int, seen uint64, result outcome) {
	w, seats := p.window, p.slots()
	ahead = -1
	for i := range seats {
		claim := seats[i].state.Load() // sync: claim
		if claim == 0 || i == p.index || claim>>ticketShift > mine>>ticketShift || (claim|mine)&slotExclusive == 0 {
			continue
		}
		host, _ := p.wakeAddress(i)
		rank := int64(host)
		if i >= len(w.localPeers) {
			rank = int64(seats[i].origin.Load())
		}
		switch dead := w.channel.HasFailed(host); {
		case claim&slotClosed != 0:
			return -1, 0, outcome{Problem: holderClosed, Rank: rank}
		case claim&slotDead != 0:
			return -1, 0, outcome{Problem: holderFailed, Rank: rank}
		case dead && seats[i].state.Load()&slotHeld != 0:
			return -1, 0, outcome{Problem: holderFailed, Rank: int64(host)}
		case !dead && claim > seen:
			ahead, seen = i, claim
		}
	}
	return ahead, seen, outcome{}
}

// waitFor waits until a seat's claim may have changed.
func (p locker) waitFor(ctx context.Context, mine uint64, ahead int, seen uint64) error {
	w, other := p.window, &p.target.control.slots[ahead].state
	for range 200 {
		if other.Load() != seen {
			return nil
		}
	}
	p.slot().waitsFor.Store(uint32(ahead) + 1) // sync: waits-for
	var wakeErr error
	if other.Load() == seen {
		waker, _ := p.wakeAddress(ahead)
		_, tag := p.wakeAddress(p.index)
		nap, cancel := cancelWhenChanged(ctx, func() bool {
			aheadNow, seenNow, _ := p.findPredecessor(mine)
			return aheadNow != ahead || seenNow != seen || w.channel.HasFailed(p.target.rank)
		})
		// Whatever ends the nap, the scan decides. A waker that is gone has left its claim to be read, or is about to.
		_, wakeErr = w.channel.Recv(nap, bytesOf(nil), waker, tag)
		if wakeErr != nil && nap.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}
	p.slot().waitsFor.Store(0)
	if errors.Is(wakeErr, comm.ErrClosed) {
		return ErrClosed
	}
	if _, left := errors.AsType[*comm.RankLeftError](wakeErr); left {
		p.abandonIfFinalized(ahead, seen)
	}
	if err := w.interrupted(ctx); err != nil {
		return err
	}
	return w.checkAlive(p.target.rank)
}

// abandonIfFinalized ends the claim that a neighbour holds whose channel has closed without a Close of the window.
// That rank is in Finalize, where it waits for this one and looks after no window.
func (p locker) abandonIfFinalized(seat int, claim uint64) {
	w := p.window
	if seat >= len(w.localPeers) || claim&slotHeld == 0 {
		return
	}
	if w.controlOf(seat).closing.Load() == 0 { // sync: closing
		p.target.control.slots[seat].state.CompareAndSwap(claim, abandoned(claim))
	}
}

// cancelWhenChanged returns a context that ends when a rescan finds a change. That costs far less than ending the nap each time.
// Once cancel has returned, changed is not running and will not run again.
func cancelWhenChanged(parent context.Context, changed func() bool) (_ context.Context, cancel func()) {
	ctx, end := context.WithCancel(parent)
	var rescanning sync.Mutex
	var timer *time.Timer
	rescanning.Lock()
	defer rescanning.Unlock()
	timer = time.AfterFunc(rescanInterval, func() {
		rescanning.Lock()
		defer rescanning.Unlock()
		if ctx.Err() != nil || changed() {
			end()
		} else {
			timer.Reset(rescanInterval)
		}
	})
	return ctx, func() {
		rescanning.Lock()
		defer rescanning.Unlock()
		timer.Stop()
		end()
	}
}

func (p locker) release() {
	p.target.raceUnlock(p.slot())
	p.slot().state.Store(0) // sync: claim
	p.wakeSuccessors()
}

// abandon ends the claim of a party whose rank has given up the window.
func (p locker) abandon() {
	if claim := p.slot().state.Load(); claim != 0 {
		p.target.raceUnlock(p.slot())
		p.slot().state.Store(abandoned(claim)) // sync: claim
		p.wakeSuccessors()
	}
}

func (p locker) wakeSuccessors() {
	seats, me := p.slots(), uint32(p.index)+1
	for i := range seats {
		if waitsFor := &seats[i].waitsFor; waitsFor.Load() == me && waitsFor.CompareAndSwap(me, 0) { // sync: waits-for
			rank, tag := p.wakeAddress(i)
			p.window.channel.Isend(bytesOf(nil), rank, tag, transport.Standard)
		}
	}
}
