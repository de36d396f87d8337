package progress

import (
	"context"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// A caller of Wait is in one of two states, until one of its operations finishes or its context ends:
//
//	state     what the caller does                         next
//	polling   runs the engine for all, as backoff says     sleeping, once nothing has moved for the wait's limit
//	sleeping  blocks on a Go channel, without the lock     returns, when whoever runs the engine finishes the operation
//
// Only one caller polls at a time. A caller that finds another polling goes to sleep at once. So does one that waits only
// for calls that wait themselves (queue.go), since the goroutine that runs them does the polling.

// Handle refers to an operation. The machine reuses an operation once its outcome has been taken,
// and the generation tells whether that has happened. The zero Handle refers to none, and is never done.
type Handle struct {
	Op         *match.Op
	Generation uint64
}

// IsStale reports whether the outcome has been taken. The handle must refer to an operation.
func (h Handle) IsStale() bool { return h.Op.Generation != h.Generation }

// IsDone reports whether the operation has finished, or the handle is stale.
func (h Handle) IsDone() bool { return h.Op != nil && (h.Op.Finished != 0 || h.IsStale()) }

func anyDone(handles []Handle) bool {
	for i := range handles {
		if handles[i].IsDone() {
			return true
		}
	}
	return false
}

// needsLinks reports whether some operation finishes only if the links are polled for it.
func needsLinks(handles []Handle) bool {
	for i := range handles {
		if runner := handles[i].Op.Runner(); runner == nil || runner.NeedsPolling() {
			return true
		}
	}
	return false
}

// OnPeerClose says what a wait does when the peers of all its operations have closed the channel.
type OnPeerClose bool

// The choices.
const (
	FailOperation OnPeerClose = true  // one of the operations fails, since the wait could never end
	KeepWaiting   OnPeerClose = false // for a withdrawal, which a peer answers even after it has closed the channel
)

// Wait returns nil once one of the handles is done, or else the error of ctx. No handle may be zero.
// Wait releases the lock while it yields or sleeps.
func (e *Engine) Wait(ctx context.Context, handles []Handle, onClose OnPeerClose) error {
	for !anyDone(handles) {
		if op := handles[0].Op; e.openCalls > 0 && len(handles) == 1 && op.Runner() != nil {
			op.Runner().RunFor(op, ctx.Done() == nil) // a call that waits cannot be left when ctx ends
			if anyDone(handles) {
				return nil
			}
		}
		if !e.polling && (e.openCalls == 0 || needsLinks(handles)) {
			done := e.pollForAll(ctx, handles)
			if len(e.resumed) > 0 {
				e.resumeCalls()
				done = anyDone(handles)
				if !done && ctx.Err() == nil {
					continue
				}
			}
			if done {
				return nil
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		e.sleep(ctx, handles, onClose)
	}
	return nil
}

// pollForAll makes the caller the one that polls. It reports whether a handle is done, or a queued call can be resumed.
func (e *Engine) pollForAll(ctx context.Context, handles []Handle) bool {
	e.polling = true
	// A lone caller with only local peers need not disarm, because the first sender clears the wake flag.
	if e.sleepers > 0 || len(e.networks) > 0 {
		e.disarm()
	}
	done := e.poll(ctx, handles)
	e.polling = false
	e.polled = true
	e.armedReturns = max(e.armedReturns-1, 0)
	if e.mustStayArmed() || !done && e.state == callerPolls {
		e.arm()
	} else {
		e.transition(callerReturns)
	}
	return done
}

// pollsPerContextCheck bounds how long a steady flow of other traffic hides the end of a context.
const pollsPerContextCheck = 64

// poll reports true once a handle is done or a queued call can be resumed, and false once ctx has ended or it is time to sleep.
func (e *Engine) poll(ctx context.Context, handles []Handle) bool {
	g := everything
	if len(handles) == 1 {
		peer, known := handles[0].Op.Peer()
		g = goal{done: &handles[0].Op.Finished, local: known && e.Node.Serves(peer) && e.sleepers == 0}
	}
	wait := backoff.ForLinks(e.waitLimit(handles))
	clock := e.Machine.Clock()
	for polls := 1; ; polls++ {
		moved := e.progress(g)
		// The handles are looked at only when some operation has finished, since there may be many.
		if now := e.Machine.Clock(); now != clock {
			clock = now
			if anyDone(handles) || len(e.resumed) > 0 {
				return true
			}
		}
		step := backoff.Spin
		if moved {
			wait = backoff.ForLinks(e.waitLimit(handles))
		} else {
			step = wait.Next(e.SharesCPU())
		}
		if step == backoff.Sleep || (step == backoff.Yield || polls%pollsPerContextCheck == 0) && ctx.Err() != nil {
			return false
		}
		// Whoever gets the lock during a pause may finish an operation.
		if e.Pause(step) && (anyDone(handles) || len(e.resumed) > 0) {
			return true
		}
	}
}

// maxRanksPerCPUToPoll is the oversubscription beyond which ranks mostly sleep, since their yields would keep out those with work.
const maxRanksPerCPUToPoll = 8

// waitLimit returns how long a wait polls while nothing moves.
func (e *Engine) waitLimit(handles []Handle) time.Duration {
	switch {
	case e.InProcess || e.RanksPerCPU > maxRanksPerCPUToPoll:
		return backoff.ShortLimit
	case len(handles) == 1 && handles[0].Op.IsLarge() && !e.SharesCPU():
		return backoff.LongLimit
	}
	return e.limit.Limit()
}

// PollUntil polls until done reports true, and reports false if the timeout comes first or the engine is shut down.
// It is for a condition that is not the end of an operation, so that nobody would wake a sleeper for it.
// It polls without sleeping for limit, and after that sleeps between polls. It releases the lock while it yields or sleeps.
func (e *Engine) PollUntil(limit, timeout time.Duration, done func() bool) bool {
	wait := backoff.ForLinks(limit)
	for start := time.Now(); !e.shutDown && time.Since(start) < timeout; {
		moved := e.PollAndResume()
		if !e.shutDown && done() {
			return true
		}
		step := backoff.Spin
		if !moved {
			step = wait.Next(e.mayDelayOthers())
		}
		if step == backoff.Sleep && limit < timeout {
			e.Unlock()
			time.Sleep(wait.SleepTime())
			e.Lock()
		} else {
			e.Pause(step)
		}
	}
	return false
}

// sleeper is a caller that has stopped polling. It is a match.Waiter.
type sleeper struct {
	engine     *Engine
	asleep     bool
	needsLinks bool
	wake       chan struct{} // has room for the one signal of a sleep
}

// Wake ends the sleep, if that has not been done yet. The caller holds the lock.
func (s *sleeper) Wake() {
	if s.asleep {
		s.asleep = false
		s.engine.woke = true
		if s.needsLinks {
			s.engine.sleepers--
		}
		s.wake <- struct{}{}
	}
}

func (e *Engine) newSleeper() *sleeper {
	last := len(e.spareSleepers) - 1
	if last < 0 {
		return &sleeper{engine: e, wake: make(chan struct{}, 1)}
	}
	s := e.spareSleepers[last]
	e.spareSleepers = e.spareSleepers[:last]
	return s
}

// sleep returns when one of the handles may be done, or ctx has ended. None of them is done yet.
func (e *Engine) sleep(ctx context.Context, handles []Handle, onClose OnPeerClose) {
	s := e.newSleeper()
	s.asleep, s.needsLinks = true, needsLinks(handles)
	if s.needsLinks {
		e.sleepers++
	}
	for _, h := range handles {
		e.Machine.AddWaiter(h.Op, s)
	}
	mayFinish := func(h Handle) bool { return !h.Op.PeerClosed() }
	if onClose == FailOperation && (len(handles) == 1 || !slices.ContainsFunc(handles, mayFinish)) {
		e.Machine.FailOnPeerClose(handles[len(handles)-1].Op)
	}
	if anyDone(handles) {
		s.Wake()
	} else if s.needsLinks && !e.polling {
		e.arm()
	}

	start := time.Now()
	e.Unlock()
	select {
	case <-s.wake:
		e.Lock()
	case <-ctx.Done():
		e.Lock()
		s.Wake()
		<-s.wake
	}
	e.woke = false
	if s.needsLinks {
		e.limit.Slept(time.Since(start))
	}

	for _, h := range handles {
		RemoveWaiter(h.Op, s)
		if signalOf(h.Op) == nil {
			h.Op.StopFailingOnPeerClose()
		}
	}
	e.spareSleepers = append(e.spareSleepers, s)
}

// RemoveWaiter removes one entry of a waiter from an operation.
func RemoveWaiter(op *match.Op, w match.Waiter) {
	if i := slices.Index(op.Waiters, w); i >= 0 {
		op.Waiters = slices.Delete(op.Waiters, i, i+1)
	}
}
