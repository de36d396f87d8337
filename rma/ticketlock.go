package rma

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// A target's lock is a reader-writer ticket lock in the target's control block, in the style of Lamport's bakery
// algorithm. A locker draws a ticket from a shared counter and publishes it in its own slot. It holds the lock once no
// slot with an earlier ticket conflicts with its own. So the lock is first come, first served, and readers cannot
// starve a writer. A waiting locker sleeps in a receive, and its predecessor in the queue wakes it with a message.
//
// A locker that finds no conflicting slot draws no ticket. It holds the lock with ticket 0, for which all others wait.
//
// Each locker writes only its own slot's state, so a death leaves no update half done, and the slot shows who held the
// lock. The one exception is abandonIfFinalized.

// lockSlot is one locker's place in the queue.
type lockSlot struct {
	state    atomic.Uint64 // ticket<<ticketShift, and the flags below; 0 if the locker neither holds nor wants the lock
	waitsFor atomic.Uint32 // 1 + the index of the slot whose locker must wake this one, or 0
	origin   atomic.Uint32 // in a proxy's slot, the rank for which the proxy acts
}

// The flags in lockSlot.state.
const (
	slotRequested = 1 << iota // set before the ticket is drawn; until then the ticket is 0, so others wait for this slot
	slotExclusive
	slotHeld
	slotDead    // the proxy's origin died holding the lock
	slotClosed  // the rank closed the window holding the lock
	ticketShift = 8
)

// abandoned returns the new state of a slot whose rank closes the window. An exclusive lock stays held, because the
// data that it guards may be half written.
func abandoned(state uint64) uint64 {
	const writing = slotHeld | slotExclusive
	if state&writing == writing {
		return state | slotClosed
	}
	return 0
}

// locker is a user of one slot in a ticket lock: either this rank, at a direct target, or a lock proxy, at this rank's
// own part.
type locker struct {
	window *window
	target *targetState
	index  int
	// inHandler says that the locker runs as a handler (see group.Handlers), and so calls only tryAcquire and release.
	inHandler bool
}

// lockerAt returns this rank's locker at a direct target.
func (w *window) lockerAt(t *targetState) locker {
	return locker{window: w, target: t, index: w.localRank}
}

func (l locker) slot() *lockSlot { return &l.target.control.slots[l.index] }

// slots returns the slots that are in use: those of the local peers, and then those of the proxies.
func (l locker) slots() []lockSlot {
	c := l.target.control
	return c.slots[:len(l.window.localPeers)+int(c.proxies.Load())]
}

// wakeAddress returns the rank in whose process a slot's locker runs, and the tag of the message that wakes that
// locker.
func (l locker) wakeAddress(index int) (rank, tag int) {
	if index < len(l.window.localPeers) {
		return l.window.localPeers[index], tagWakeLocal + l.target.rank
	}
	return l.target.rank, tagWakeProxy + index
}

// rescanInterval is how often a sleeping locker looks for a death further up the queue than its predecessor.
const rescanInterval = 500 * time.Millisecond

// requestState returns the state of a slot that asks for a kind of lock, and has no ticket yet.
func requestState(kind LockKind) uint64 {
	if kind == Exclusive {
		return slotRequested | slotExclusive
	}
	return slotRequested
}

// tryAcquire takes the lock if no other locker holds or wants it in a conflicting way, and reports whether it did.
func (l locker) tryAcquire(kind LockKind) bool {
	own, state := l.slot(), requestState(kind)
	if own.state.Load() != 0 || l.hasConflict(state) {
		return false
	}
	// Of two lockers that store at the same time, at least one sees the other afterwards. For eviction, see acquire.
	own.state.Store(state | slotHeld) // sync: lock-slot
	if l.hasConflict(state) || l.isEvicted() {
		l.release()
		return false
	}
	l.target.raceLock(state)
	return true
}

// hasConflict reports whether another slot holds or wants the lock in a way that excludes a slot with a given state.
func (l locker) hasConflict(mine uint64) bool {
	slots := l.slots()
	for i := range slots {
		if state := slots[i].state.Load(); state != 0 && i != l.index && (state|mine)&slotExclusive != 0 { // sync: lock-slot
			return true
		}
	}
	return false
}

func (l locker) isEvicted() bool {
	if l.inHandler {
		return l.window.group.HandlerEvicted() != nil
	}
	return l.window.group.Evicted() != nil
}

// acquire draws a ticket and waits for the lock. If it returns an error or a problem, it has left the queue.
func (l locker) acquire(ctx context.Context, kind LockKind) (outcome, error) {
	own, state := l.slot(), requestState(kind)
	if own.state.Load()&(slotDead|slotClosed) != 0 {
		return outcome{Problem: withdrawn}, nil
	}
	own.state.Store(state)
	state |= l.target.control.tickets.Add(1) << ticketShift
	own.state.Store(state) // sync: lock-slot
	l.wakeSuccessors()     // those that saw this slot without its ticket
	for {
		ahead, seen, result := l.findPredecessor(state)
		if ahead < 0 && result.Problem == noProblem {
			own.state.Store(state | slotHeld)
			// Other lockers skip the slot of an evicted rank unless it is held. Storing slotHeld before this check
			// ensures that either they see the slot held, or this rank sees its own eviction.
			if !l.isEvicted() {
				l.target.raceLock(state)
				return result, nil
			}
			result = outcome{Problem: holderFailed, Rank: int64(l.window.rank)}
		}
		var err error
		if result.Problem == noProblem {
			err = l.waitFor(ctx, state, ahead, seen)
		}
		if result.Problem != noProblem || err != nil {
			l.release()
			return result, err
		}
	}
}

// findPredecessor returns the index and state of the conflicting slot with the latest ticket before the caller's, or -1
// if there is none. It skips the slot of a rank that died waiting. If a conflicting slot will never be released, it
// returns the problem.
func (l locker) findPredecessor(mine uint64) (ahead int, seen uint64, result outcome) {
	w, slots := l.window, l.slots()
	ahead = -1
	for i := range slots {
		state := slots[i].state.Load() // sync: lock-slot
		if state == 0 || i == l.index || state>>ticketShift > mine>>ticketShift || (state|mine)&slotExclusive == 0 {
			continue
		}
		host, _ := l.wakeAddress(i)
		rank := int64(host)
		if i >= len(w.localPeers) {
			rank = int64(slots[i].origin.Load())
		}
		switch dead := w.group.HasFailed(host); {
		case state&slotClosed != 0:
			return -1, 0, outcome{Problem: holderClosed, Rank: rank}
		case state&slotDead != 0:
			return -1, 0, outcome{Problem: holderFailed, Rank: rank}
		case dead && slots[i].state.Load()&slotHeld != 0:
			return -1, 0, outcome{Problem: holderFailed, Rank: int64(host)}
		case !dead && state > seen:
			ahead, seen = i, state
		}
	}
	return ahead, seen, outcome{}
}

// spinsBeforePolling lasts for about as long as a holder on another CPU takes for a short update.
const spinsBeforePolling = 200

// waitFor waits until the state of the slot ahead may no longer be the state seen. It first watches that slot, by the policy
// of package backoff, and then sleeps in a receive. With a server it only spins before that, since the goroutines of
// lock proxies may need the CPU.
func (l locker) waitFor(ctx context.Context, mine uint64, ahead int, seen uint64) error {
	w, other := l.window, &l.target.control.slots[ahead].state
	changed := func() bool { return other.Load() != seen }
	for range spinsBeforePolling {
		if changed() {
			return nil
		}
	}
	if w.server == nil && w.group.PollBriefly(changed) {
		return nil
	}
	l.slot().waitsFor.Store(uint32(ahead) + 1) // sync: waits-for
	var wakeErr error
	if other.Load() == seen {
		waker, _ := l.wakeAddress(ahead)
		_, tag := l.wakeAddress(l.index)
		sleeping, cancel := cancelWhenChanged(ctx, func() bool {
			aheadNow, seenNow, _ := l.findPredecessor(mine)
			return aheadNow != ahead || seenNow != seen || w.group.HasFailed(l.target.rank)
		})
		// Whatever ends this receive, the caller scans the slots again. If the receive fails, the predecessor's process
		// has gone and its slot is final, or soon will be. The short sleep keeps the caller from spinning until then.
		_, wakeErr = w.channel.Recv(sleeping, bytesOf(nil), waker, tag)
		if wakeErr != nil && sleeping.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}
	l.slot().waitsFor.Store(0)
	if errors.Is(wakeErr, comm.ErrClosed) {
		return ErrClosed
	}
	if _, left := errors.AsType[*comm.RankLeftError](wakeErr); left {
		l.abandonIfFinalized(ahead, seen)
	}
	if err := w.interrupted(ctx); err != nil {
		return err
	}
	return w.checkAlive(l.target.rank)
}

// abandonIfFinalized abandons a held lock on behalf of a local peer whose channel has closed although it has not called
// Close. That peer is in Finalize, where it waits for this rank and does not release its locks.
func (l locker) abandonIfFinalized(index int, state uint64) {
	w := l.window
	if index >= len(w.localPeers) || state&slotHeld == 0 {
		return
	}
	if w.controlOf(index).closing.Load() == 0 { // sync: closing
		l.target.control.slots[index].state.CompareAndSwap(state, abandoned(state))
	}
}

// cancelWhenChanged returns a context that ends when changed reports true, which it asks every rescanInterval. That
// costs far less than ending and reposting the receive each time. Once cancel has returned, changed is not running and
// will not run again.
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

// release unlocks, or leaves the queue.
func (l locker) release() {
	l.target.raceUnlock(l.slot())
	l.slot().state.Store(0) // sync: lock-slot
	l.wakeSuccessors()
}

// abandon is release for a locker whose rank has closed the window: see abandoned.
func (l locker) abandon() {
	if state := l.slot().state.Load(); state != 0 {
		l.target.raceUnlock(l.slot())
		l.slot().state.Store(abandoned(state)) // sync: lock-slot
		l.wakeSuccessors()
	}
}

// wakeSuccessors sends a message to each locker that sleeps waiting for this one.
func (l locker) wakeSuccessors() {
	slots := l.slots()
	me := uint32(l.index) + 1
	for i := range slots {
		if waitsFor := &slots[i].waitsFor; waitsFor.Load() == me && waitsFor.CompareAndSwap(me, 0) { // sync: waits-for
			l.wake(i)
		}
	}
}

func (l locker) wake(index int) {
	w := l.window
	rank, tag := l.wakeAddress(index)
	if l.inHandler {
		w.group.HandlerSend(w.channel, bytesOf(nil), rank, tag)
	} else {
		w.sendAsync(bytesOf(nil), rank, tag)
	}
}
