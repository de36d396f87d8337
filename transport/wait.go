package transport

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// waiting is who waits on an endpoint, and how. At most one caller polls; the others sleep, and it serves them too.
type waiting struct {
	driving          bool // a caller is polling
	sleepers         int
	polled           bool // a caller has polled since the background goroutine last looked
	woke             bool // a sleeper has been woken, and may want this processor
	ticking          bool // the alarm is set for a tick rather than for the next round
	unguarded        bool // the rank is neither armed nor ticking, which only a caller that polls may leave so
	nextRound        time.Time
	spare            []*sleeper
	yielder          cpu.Yielder
	shortcuts, burst uint
	extraPatience    time.Duration
	polls            uint
}

// A wait polls for about as long as a few wake-ups would take, and then sleeps.
const (
	pollsPerCheck = 64
	pollAloneFor  = 5 * time.Microsecond // before it starts to offer the processor to others
	pollFor       = 100 * time.Microsecond
	longestPoll   = time.Millisecond
	yieldFor      = 50 * time.Millisecond
	minYields     = 48 // on a crowded machine the time passes while others run, and so many cost less than a sleep
)

// earliest returns the request that finished first, or one that is stale, or -1.
func earliest(reqs []Request) int {
	found := -1
	for i := range reqs {
		switch op := reqs[i].op; {
		case op == nil:
		case op.Generation != reqs[i].generation:
			return i
		case op.Finished != 0 && (found < 0 || op.Finished < reqs[found].op.Finished):
			found = i
		}
	}
	return found
}

// await waits until one of the requests is finished or stale, and returns its index. The caller holds the lock.
// If all of them wait for peers that have left, one of them fails.
func (e *Endpoint) await(ctx context.Context, reqs []Request) (int, error) {
	return e.awaitAny(ctx, reqs, true)
}

// awaitAny is await, but fails no request unless insist is set.
func (e *Endpoint) awaitAny(ctx context.Context, reqs []Request, insist bool) (int, error) {
	for {
		if i := earliest(reqs); i >= 0 {
			return i, nil
		}
		if !e.driving {
			if i := e.drive(ctx, reqs); i >= 0 {
				return i, nil
			}
		}
		if err := ctx.Err(); err != nil {
			return -1, err
		}
		e.sleep(ctx, reqs, insist)
	}
}

// drive polls on behalf of all who wait, until one of the requests finishes or that seems far off.
func (e *Endpoint) drive(ctx context.Context, reqs []Request) int {
	e.driving = true
	// A neighbour that finds the rank armed disarms it and starts the ticks. The network does not.
	if e.sleepers > 0 || e.alarm.socketsArmed {
		e.unguarded = !e.ticking
		e.node.Disarm()
		e.alarm.armSockets(false)
	}
	found := e.poll(ctx, reqs)
	e.driving, e.polled = false, true
	if e.sleepers > 0 || e.unguarded && found < 0 {
		e.rest()
	} else if e.unguarded {
		e.tickAfter(longestTick)
	}
	return found
}

func (e *Endpoint) poll(ctx context.Context, reqs []Request) int {
	f := everything
	if len(reqs) == 1 {
		peer, named := reqs[0].op.Peer()
		f = focus{&reqs[0].op.Finished, named && e.isLocal(peer) && e.sleepers == 0}
	}
	var idleSince time.Time
	for clock, yields := e.machine.Clock(), 0; ; {
		moved := false
		for range pollsPerCheck {
			movedNow := e.progress(f)
			if now := e.machine.Clock(); now != clock {
				clock = now
				if i := earliest(reqs); i >= 0 {
					return i
				}
			}
			if moved = moved || movedNow; e.crowded() && !movedNow || e.contenders.Load() != 0 {
				break
			}
		}
		if moved || idleSince.IsZero() {
			idleSince, yields = time.Now(), 0
		}
		idle := time.Since(idleSince)
		if idle > e.patience(reqs) && (yields >= minYields || idle > yieldFor) || ctx.Err() != nil {
			return -1
		}
		if yield := e.crowded() || idle > pollAloneFor; yield || e.woke || e.contenders.Load() != 0 {
			e.stepAside(yield)
			yields++
			// Whoever had the lock meanwhile may have finished a request.
			if i := earliest(reqs); i >= 0 {
				return i
			}
		}
	}
}

// patience is how long a wait polls with nothing moving.
func (e *Endpoint) patience(reqs []Request) time.Duration {
	if e.cohabit || e.crowding > cpu.Crowd {
		return pollFor
	}
	if len(reqs) == 1 && reqs[0].op.IsLarge() && !e.crowded() {
		return longestPoll // a wake-up for each step of a long transfer would slow it a lot
	}
	return pollFor + e.extraPatience
}

// learn makes waits poll longer after a short sleep. Otherwise two ranks can keep each other asleep:
// each gives up polling while the other is still being woken.
func (e *Endpoint) learn(slept time.Duration) {
	if slept < longestPoll {
		e.extraPatience = min(2*e.extraPatience+slept, longestPoll)
	} else {
		e.extraPatience /= 4
	}
}

// crowded reports whether the peer that this rank waits for may itself be waiting for this processor.
func (e *Endpoint) crowded() bool { return e.cohabit || e.yielder.Shared() }

// stepAside lets go of the lock for other goroutines, and if asked, of the processor for other processes.
func (e *Endpoint) stepAside(processor bool) {
	// Gosched wakes an idle thread, which is too dear to do without a goroutine to run.
	goroutines := e.cohabit || e.woke || e.contenders.Load() != 0
	e.woke = false
	yielder := e.yielder // a copy, since the lock is let go
	e.unlock()
	if goroutines {
		runtime.Gosched()
	}
	if processor {
		yielder.Yield()
	}
	e.lock()
	if e.yielder = yielder; !e.closed {
		e.node.SetProcessor(yielder.Processor())
	}
}

// pollOnce is the progress that a call makes which does not wait.
func (e *Endpoint) pollOnce() bool {
	e.polled = true
	moved := e.progress(everything)
	if moved && e.machine.HasBacklog() && !e.ticking && !e.driving {
		e.tickAfter(firstTick) // a link that took all it was given will not ask for the rest
	}
	return moved
}

// missed follows a test that has found nothing: its caller is likely to loop, and the peer may need the processor.
func (e *Endpoint) missed() {
	if e.crowding > 1 || e.crowded() {
		e.stepAside(true)
	}
}

// sleeper is a caller that has stopped polling.
type sleeper struct {
	endpoint *Endpoint
	asleep   bool
	wake     chan struct{}
}

func (s *sleeper) Wake() {
	if s.asleep {
		s.asleep, s.endpoint.woke = false, true
		s.endpoint.sleepers--
		s.wake <- struct{}{}
	}
}

// sleep returns when one of the requests, none of which is finished, may be, or ctx has ended.
func (e *Endpoint) sleep(ctx context.Context, reqs []Request, insist bool) {
	var s *sleeper
	if last := len(e.spare) - 1; last >= 0 {
		s, e.spare = e.spare[last], e.spare[:last]
	} else {
		s = &sleeper{endpoint: e, wake: make(chan struct{}, 1)}
	}
	s.asleep = true
	e.sleepers++
	var last *match.Op
	active, hopes := 0, 0
	for _, r := range reqs {
		if r.op != nil {
			e.machine.AddWaiter(r.op, s)
			if !r.op.PeerClosed() {
				hopes++
			}
			last, active = r.op, active+1
		}
	}
	if insist && (active == 1 || hopes == 0) {
		e.machine.FailOnPeerClose(last)
	}
	if earliest(reqs) >= 0 {
		s.Wake()
	} else if !e.driving {
		e.rest()
	}
	start := time.Now()
	e.unlock()
	select {
	case <-s.wake:
		e.lock()
	case <-ctx.Done():
		e.lock()
		s.Wake()
		<-s.wake
	}
	e.woke = false
	e.learn(time.Since(start))
	for _, r := range reqs {
		if r.op != nil {
			removeWaiter(r.op, s)
			r.op.StopFailingOnPeerClose()
		}
	}
	e.spare = append(e.spare, s)
}

func removeWaiter(op *match.Op, w match.Waiter) {
	if i := slices.Index(op.Waiters, w); i >= 0 {
		op.Waiters = slices.Delete(op.Waiters, i, i+1)
	}
}
