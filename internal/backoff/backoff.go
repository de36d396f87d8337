// Package backoff is the one policy by which a rank waits for another: spin, then yield, then sleep.
//
//	step    when                                     why
//	Spin    for the first 5 µs                       A peer on another CPU answers sooner than a system call returns.
//	Yield   after that, or at once on a shared CPU   The peer may be waiting for this very CPU.
//	Sleep   after the wait's limit                   Polling for longer costs more than being woken.
//
// The package only decides. The caller does the polling, and takes the step with whatever locks it has to release.
package backoff

import (
	"runtime"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
)

// Step is what a waiter does after a poll that found nothing.
type Step uint8

// The steps, in the order in which a wait reaches them.
const (
	Spin  Step = iota // poll again at once
	Yield             // let other threads use the CPU, and then poll again
	Sleep             // stop polling
)

// The usual limits of a wait.
const (
	// ShortLimit is about as long as a few wake-ups take.
	ShortLimit = 100 * time.Microsecond
	// LongLimit is for a wait that a sleep would slow down much, such as one step of a large transfer.
	LongLimit = time.Millisecond
)

const (
	spinTime = 5 * time.Microsecond
	// On an oversubscribed machine a wait's limit passes while other ranks run. So a wait yields at least minYields times,
	// which costs less than one sleep, unless that takes more than maxYieldTime.
	minYields    = 48
	maxYieldTime = 50 * time.Millisecond

	minSleep = time.Millisecond // the Go runtime rounds a shorter sleep up to this
	maxSleep = 20 * time.Millisecond
)

var processStart = time.Now()

// clock reads only the monotonic clock, which takes half as long as time.Now.
func clock() time.Duration { return time.Since(processStart) }

// Wait is the state of one wait. A waiter that sees progress starts a new one.
type Wait struct {
	limit         time.Duration
	pollsPerCheck int32 // of the clock, which costs more than a poll
	polls, yields int32
	idleSince     time.Duration // a reading of clock; zero until the first check
}

// ForLinks starts a wait in which each poll goes over a rank's links.
func ForLinks(limit time.Duration) Wait { return Wait{limit: limit, pollsPerCheck: 64} }

// ForMemory starts a wait in which each poll only loads a few words of shared memory.
func ForMemory() Wait { return Wait{limit: ShortLimit, pollsPerCheck: 512} }

// Next counts a poll that found nothing, and returns the step to take.
// SharedCPU says that the awaited peer may need the caller's CPU, so that spinning cannot help.
func (w *Wait) Next(sharedCPU bool) Step {
	w.polls++
	if w.polls < w.pollsPerCheck && !sharedCPU {
		return Spin
	}
	return w.checkClock(sharedCPU)
}

func (w *Wait) checkClock(sharedCPU bool) Step {
	w.polls = 0
	var idle time.Duration
	if w.idleSince == 0 {
		w.idleSince = clock()
	} else {
		idle = clock() - w.idleSince
	}
	switch {
	case idle > w.limit && (w.yields >= minYields || idle > maxYieldTime):
		w.pollsPerCheck = 1 // a waiter that goes on sleeps after every poll
		return Sleep
	case idle > spinTime || sharedCPU:
		w.yields++
		return Yield
	}
	return Spin
}

// SleepTime returns how long to sleep, for a waiter that nobody will wake. It grows with the wait.
func (w *Wait) SleepTime() time.Duration {
	return min(max((clock()-w.idleSince)/8, minSleep), maxSleep)
}

// Pause takes the next step, for a waiter that holds no lock and that nobody will wake. It returns the step.
func (w *Wait) Pause() Step {
	step := w.Next(false)
	switch step {
	case Yield:
		runtime.Gosched()
		cpu.Yield()
	case Sleep:
		time.Sleep(w.SleepTime())
	}
	return step
}

// AdaptiveLimit is a limit that grows after short sleeps. With a fixed one, two ranks can keep each other asleep:
// each stops polling while the other is still being woken. The zero value is ShortLimit.
type AdaptiveLimit struct{ extra time.Duration }

// Limit returns the limit for the next wait.
func (l *AdaptiveLimit) Limit() time.Duration { return ShortLimit + l.extra }

// Slept records how long a sleep lasted.
func (l *AdaptiveLimit) Slept(duration time.Duration) {
	if duration < LongLimit {
		l.extra = min(2*l.extra+duration, LongLimit)
	} else {
		l.extra /= 4
	}
}
