package progress

import "time"

// HousekeepingInterval returns the time between two rounds of housekeeping. It is longer on a machine that is
// heavily oversubscribed, where the rounds of all its ranks add up.
func (e *Engine) HousekeepingInterval() time.Duration {
	return 250 * time.Millisecond * time.Duration(1+2*e.RanksPerCPU/maxRanksPerCPU)
}

// Run starts the background goroutine. All ranks must have started their links, or housekeeping would take one for dead.
func (e *Engine) Run() {
	e.nextHousekeeping = time.Now().Add(e.HousekeepingInterval())
	e.background.Go(e.runBackground)
}

// Wake makes the background goroutine poll soon.
func (e *Engine) Wake() { e.Node.WakeSelf() }

// runBackground is the background goroutine. It sleeps until its alarm goes off or a link wakes it.
func (e *Engine) runBackground() {
	for tick := shortestTick; ; {
		woken, open := e.alarm.sleep()
		if !open {
			return
		}
		tick = min(2*tick, longestTick)
		if !e.mu.TryLock() {
			// A caller is at work, and a mere tick is no reason to interrupt that caller.
			if len(woken) == 0 && time.Until(e.nextHousekeeping) > 0 {
				e.alarm.set(e.afterTick(tick))
				continue
			}
			e.mu.Lock()
		}
		if !e.shutDown {
			for _, event := range woken {
				e.Links.All[event.Fd].Woken()
				tick = shortestTick
			}
			e.backgroundStep()
			e.setAlarm(tick)
		}
		e.Unlock()
	}
}

// backgroundStep does what is due, and chooses the next state.
func (e *Engine) backgroundStep() {
	if now := time.Now(); !now.Before(e.nextHousekeeping) {
		e.nextHousekeeping = now.Add(e.HousekeepingInterval())
		e.housekeeping()
	}
	// The loop stops for a woken sleeper or a contender, who need the lock and perhaps this CPU.
	e.woke = false
	tasksRun := e.tasksRun
	for e.progress(everything) && !e.woke && !e.mu.HasWaiters() {
	}
	if e.tasksRun != tasksRun {
		e.serveInBackground()
	}
	if e.shutDown { // during a yield
		return
	}
	callersActive := e.polled || e.woke
	e.polled = false
	doorbellsPending := e.Node.RetryDoorbells()
	switch {
	case e.polling && !doorbellsPending:
		e.transition(callerSeen)
	case e.polling || callersActive && !e.mustStayArmed():
		e.transition(workPending)
	default:
		e.arm()
	}
}

// housekeeping does the duties that can wait for a fraction of a second.
func (e *Engine) housekeeping() {
	for _, l := range e.Links.All {
		l.Tick()
	}
	e.Detector.Tick()
	e.Machine.CloseRetired()
	e.Machine.SubscribeToClose()
	e.Housekeeping()
}
