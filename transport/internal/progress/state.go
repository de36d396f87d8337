package progress

import "time"

// state says what makes sure that the next frame is seen. Waking a thread costs the sender a system call,
// so a rank that is busy communicating stays out of the state armed.
type state uint8

const (
	// ticking: the background goroutine polls after a short time, unless a caller has polled by then.
	ticking state = iota
	// armed: the next frame wakes the background goroutine. Its alarm is set for the next housekeeping.
	armed
	// callerPolls: a caller polls without pause, and the links may be disarmed. Ticks would only take the CPU from that caller.
	// The alarm is set for the next housekeeping.
	callerPolls
	states
)

// event is a reason to change the state.
type event uint8

const (
	callerDisarms event = iota // a caller has disarmed the links, and starts to poll
	callerReturns              // the caller that polled has what it waited for
	callerSeen                 // the background goroutine finds that a caller is polling
	workPending                // there is work for which no link will wake anybody, or callers keep coming back to poll
	nobodyPolls                // the links have been armed, since callers are asleep or have not polled for a tick
	events
)

// transitions gives the next state.
var transitions = [events][states]state{
	callerDisarms: {ticking: ticking, armed: callerPolls, callerPolls: callerPolls},
	callerReturns: {ticking: ticking, armed: armed, callerPolls: ticking},
	callerSeen:    {ticking: callerPolls, armed: callerPolls, callerPolls: callerPolls},
	workPending:   {ticking: ticking, armed: ticking, callerPolls: ticking},
	nobodyPolls:   {ticking: armed, armed: armed, callerPolls: armed},
}

// The time to the next tick doubles while the ticks find nothing to do.
const (
	shortestTick = time.Millisecond
	longestTick  = 4 * time.Millisecond
)

// transition changes the state, and moves the alarm if the new state needs another.
func (e *Engine) transition(ev event) {
	before := e.state
	e.state = transitions[ev][before]
	switch {
	case (e.state == ticking) == (before == ticking):
	case ev == callerReturns:
		e.setAlarm(longestTick) // the caller is likely to be back sooner
	default:
		e.setAlarm(shortestTick)
	}
}

// setAlarm sets the alarm as the state requires.
func (e *Engine) setAlarm(tick time.Duration) {
	if e.state == ticking {
		e.alarm.set(e.afterTick(tick))
	} else {
		e.alarm.set(e.nextHousekeeping)
	}
}

// afterTick stretches a tick on an oversubscribed machine, where the ticks of all ranks add up.
func (e *Engine) afterTick(tick time.Duration) time.Time {
	return time.Now().Add(tick * time.Duration(e.RanksPerCPU))
}

// arm hands the links over to the background goroutine, because no caller is going to poll them.
func (e *Engine) arm() {
	if e.shutDown {
		return
	}
	for _, l := range e.Links.All {
		l.Arm()
	}
	if e.progress(everything) {
		e.Wake() // more frames may have come from senders that saw the link disarmed
	}
	if e.Node.RetryDoorbells() {
		e.transition(workPending)
	} else {
		e.transition(nobodyPolls)
	}
}

// disarm spares the senders the waking of a thread, because the caller is going to poll.
func (e *Engine) disarm() {
	for _, l := range e.Links.All {
		l.Disarm()
	}
	e.transition(callerDisarms)
}
