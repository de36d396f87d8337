package transport

import (
	"time"

	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// Frames move only in progress, which callers run while they wait. A background goroutine covers the rest of the time:
//
//   - While callers keep polling, it merely ticks, and senders need wake nobody.
//   - Once a tick finds that nobody has polled, or a caller goes to sleep, the rank is armed: the next frame wakes it.
//   - Armed or not, it makes a round of slow duties a few times a second.
const (
	firstTick     = time.Millisecond
	longestTick   = 4 * time.Millisecond
	roundInterval = 250 * time.Millisecond
)

// never is the "enough" of a poll that should take all that has come.
var never uint64

// progress moves what can be moved without waiting, and reports whether anything did.
func (e *Endpoint) progress(enough *uint64) bool {
	if e.closed {
		return false
	}
	moved := e.node.Poll(e.machine, enough)
	if e.node.HasNews() {
		e.buryEnded()
		moved = true
	}
	return e.machine.Busy() && e.machine.Advance() || moved
}

// buryEnded tells the machine of the peers that have ended, after the last of what they sent.
func (e *Endpoint) buryEnded() {
	// A rank that the others have given up for dead has lost them all.
	outcast := e.node.Fate(e.rank) == shmlink.Failed
	for peer, buried := range e.ended {
		if buried || peer == e.rank || !outcast && e.node.Fate(peer) == shmlink.Running {
			continue
		}
		e.ended[peer] = true
		e.node.Drain(e.machine, peer)
		e.machine.Fail(peer, "")
	}
}

// rest arms the rank, because nobody is going to poll.
func (e *Endpoint) rest() {
	if e.closed {
		return
	}
	e.node.Arm()
	if e.progress(&never) {
		e.node.Kick() // there may be more, from senders that saw the rank unarmed
	}
	switch {
	case e.node.RingOwed():
		e.tickAfter(firstTick)
	case e.ticking:
		e.ticking = false
		e.alarm.set(e.nextRound)
	}
}

func (e *Endpoint) tickAfter(delay time.Duration) {
	e.ticking = true
	e.alarm.set(time.Now().Add(delay))
}

// serve is the background goroutine.
func (e *Endpoint) serve() {
	defer close(e.stopped)
	for tick := firstTick; ; {
		events, open := e.alarm.sleep()
		if !open {
			return
		}
		if len(events) > 0 {
			e.node.Hush()
			tick = firstTick
		} else {
			tick = min(2*tick, longestTick)
		}
		e.lock()
		e.attend(tick)
		e.unlock()
	}
}

func (e *Endpoint) attend(tick time.Duration) {
	if e.closed {
		return
	}
	if now := time.Now(); !now.Before(e.nextRound) {
		e.nextRound = now.Add(roundInterval)
		e.round()
	}
	e.woke = false
	for e.progress(&never) && !e.woke && e.contenders.Load() == 0 {
	}
	busy := e.polled || e.woke
	e.polled = false
	if e.driving || busy && e.sleepers == 0 {
		e.node.RingOwed()
		e.tickAfter(tick)
		return
	}
	e.ticking = true // so that rest sets the alarm
	e.rest()
}

// round does the slow duties.
func (e *Endpoint) round() {
	e.node.Patrol()
	if e.lastResort != nil {
		e.machine.CloseIdle(e.lastResort)
	}
	e.machine.Watch()
	e.machine.Trim(e.releasePages)
}
