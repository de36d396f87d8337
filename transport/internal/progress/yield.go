package progress

import (
	"runtime"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

// SharesCPU reports whether the peer that this rank waits for may itself be waiting for this CPU.
func (e *Engine) SharesCPU() bool { return e.InProcess || e.yielder.SharesCPU() }

// mayDelayOthers is SharesCPU for a caller that seldom yields, and so has no recent yields to judge by.
func (e *Engine) mayDelayOthers() bool { return e.RanksPerCPU > 1 || e.SharesCPU() }

// Pause takes the step Spin or Yield between two polls, and reports whether it has released the lock meanwhile.
// Even a Spin releases the lock if another goroutine needs it.
func (e *Engine) Pause(step backoff.Step) (released bool) {
	if step == backoff.Spin && !e.woke && !e.mu.HasWaiters() {
		return false
	}
	e.yield(step == backoff.Yield)
	return true
}

// YieldAfterMiss follows a Test or Iprobe that has found nothing. The program is likely to call it in a loop,
// and the peer or the worker of a Queue may need this CPU.
func (e *Engine) YieldAfterMiss() {
	if len(e.networks) > 0 {
		e.disarmInATestLoop()
	}
	if e.mayDelayOthers() || e.blockingCalls > 0 {
		e.yield(true)
	}
	if len(e.networks) > 0 {
		e.lastMiss = time.Now()
	}
}

// A program is in a loop of tests once minTestLoopMisses in a row have each come within maxTestLoopGap of the one before.
// One that tests a few requests and then computes has to be woken by the next packet.
const (
	maxTestLoopGap    = 200 * time.Microsecond
	minTestLoopMisses = 16
)

// disarmInATestLoop keeps a packet from waking the background goroutine for work that a caller who keeps testing does sooner.
func (e *Engine) disarmInATestLoop() {
	if time.Since(e.lastMiss) >= maxTestLoopGap {
		e.missesInARow = 0
	}
	e.missesInARow++
	if e.missesInARow >= minTestLoopMisses && e.state == armed && !e.mustStayArmed() && !e.shutDown {
		e.disarm()
		e.transition(workPending)
	}
}

// mayDelayGoroutines reports whether another goroutine of the library is likely to be ready to run.
func (e *Engine) mayDelayGoroutines() bool {
	return e.InProcess || e.woke || e.mu.HasWaiters() || e.startingWorkers > 0 || e.blockingCalls > 0 && e.oneProcessor
}

// yield releases the lock, and lets other goroutines run. If asked, it lets other processes use the CPU too.
func (e *Engine) yield(toProcesses bool) {
	// Gosched wakes an idle thread, which is too costly unless some goroutine is ready to run.
	toGoroutines := e.mayDelayGoroutines()
	e.woke = false
	yielder := e.yielder // a copy, since it is used without the lock
	e.Unlock()
	if toGoroutines {
		runtime.Gosched()
	}
	if toProcesses {
		yielder.Yield()
	}
	e.Lock()
	e.yielder = yielder
	e.publishCPU()
	if toProcesses {
		e.balance()
	}
}

// CPU returns the CPU on which this rank's waiting thread ran recently.
func (e *Engine) CPU() int { return e.yielder.CPU() }

func (e *Engine) publishCPU() {
	if !e.shutDown { // the segment may be unmapped by now
		e.Node.SetCPU(e.yielder.CPU())
	}
}
