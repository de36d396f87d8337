package transport

import "time"

// Frames move only in progress, which callers run while they wait. A background goroutine covers the rest of the time:
//
//   - While callers keep polling, it merely ticks, and senders need wake nobody.
//   - Once a tick finds that nobody has polled, or a caller goes to sleep, the rank is armed: the next frame wakes it.
//   - Armed or not, it makes a round of slow duties a few times a second.
const (
	firstTick   = time.Millisecond
	maxCrowding = 32 // ticks are longer by the number of ranks to a processor, up to this
	longestTick = 4 * time.Millisecond
)

// roundInterval is longer on a very crowded machine, where the rounds of all its ranks add up.
func (e *Endpoint) roundInterval() time.Duration {
	return 250 * time.Millisecond * time.Duration(1+2*e.crowding/maxCrowding)
}

// focus is what a poll is for.
type focus struct {
	enough *uint64 // not 0 once the caller has what it wants
	local  bool    // that will not come over the network
}

var everything = focus{enough: new(uint64)}

// localPollsPerSocketPoll keeps the system calls out of the way of a wait for a neighbour.
const localPollsPerSocketPoll = 32

// progress moves what can be moved without waiting, and reports whether anything did.
func (e *Endpoint) progress(f focus) bool {
	if e.closed {
		return false
	}
	moved := e.node.Poll(e.machine, f.enough)
	if e.mesh != nil {
		e.burst = 0
		e.flush()
		if e.polls++; !f.local || e.polls%localPollsPerSocketPoll == 0 {
			moved = e.mesh.Poll() || moved
		}
	}
	if e.peers.Changed() {
		e.handleEnded()
		moved = true
	}
	moved = e.machine.HasBacklog() && e.machine.Advance() || moved
	if e.mesh != nil {
		e.flush()
	}
	return moved
}

// flush writes the frames that the TCP links have gathered.
func (e *Endpoint) flush() {
	if e.mesh.Dirty() {
		e.mesh.Flush()
	}
}

// burstFrom is how many Isends in a row go out at once. Those after them wait for the next call, or else for a tick,
// and share a system call: many small messages are worth that, and the few of a halo exchange are not delayed.
const burstFrom = 4

// inBurst counts an Isend over TCP, and reports whether its frame may wait.
func (e *Endpoint) inBurst() bool {
	if e.burst++; e.burst <= burstFrom {
		return false
	}
	if !e.ticking {
		e.tickAfter(firstTick)
	}
	return true
}

// rest arms the rank, because nobody is going to poll.
func (e *Endpoint) rest() {
	if e.closed {
		return
	}
	e.unguarded = false
	e.node.Arm()
	if e.mesh != nil {
		e.alarm.armSockets(true)
	}
	if e.progress(everything) {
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
	e.ticking, e.unguarded = true, false
	e.alarm.set(time.Now().Add(delay * time.Duration(e.crowding)))
}

// serve is the background goroutine.
func (e *Endpoint) serve() {
	defer close(e.stopped)
	for tick := firstTick; ; {
		events, open := e.alarm.sleep()
		if !open {
			return
		}
		tick = min(2*tick, longestTick)
		if !e.mu.TryLock() {
			// A caller is at work. Only this goroutine writes nextRound.
			if len(events) == 0 && time.Until(e.nextRound) > 0 {
				e.alarm.set(time.Now().Add(tick * time.Duration(e.crowding)))
				continue
			}
			e.contend()
		}
		for _, event := range events {
			if tick = firstTick; int(event.Fd) == e.node.Bell() {
				e.node.Hush()
			} else {
				e.alarm.socketsArmed = false
			}
		}
		e.attend(tick)
		e.unlock()
	}
}

func (e *Endpoint) attend(tick time.Duration) {
	if e.closed {
		return
	}
	if now := time.Now(); !now.Before(e.nextRound) {
		e.nextRound = now.Add(e.roundInterval())
		e.round()
	}
	e.woke = false
	for e.progress(everything) && !e.woke && e.contenders.Load() == 0 {
	}
	busy := e.polled || e.woke
	e.polled = false
	owed := e.node.RingOwed()
	switch {
	case e.driving && !owed:
		// Ticks would only take the processor from the caller, which starts them again when it is done.
		e.ticking, e.unguarded = false, true
		e.alarm.set(e.nextRound)
	case e.driving || busy && e.sleepers == 0:
		e.tickAfter(tick)
	default:
		e.ticking = true // so that rest sets the alarm
		e.rest()
	}
}

// round does the slow duties.
func (e *Endpoint) round() {
	e.node.Patrol()
	if e.mesh != nil {
		e.mesh.Round()
		e.announceEvictions()
		e.watchSuccessor()
	}
	e.machine.CloseRetired()
	e.machine.SubscribeToClose()
	e.machine.Trim(e.releasePages)
	e.publish()
	e.machine.SetIdle(e.publisher.isIdle())
}
