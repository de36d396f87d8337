package progress

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Call is the work of a generalized request. It runs without the engine's lock, and must end soon once the engine is shut down.
type Call struct {
	Work
	// Resumable says that Run is quick and never waits. Otherwise it may wait as any caller does.
	Resumable bool
}

// Work is the function of a Call. It is an interface, since wrapping one function in another would allocate.
type Work interface {
	// Run returns the zero Handle and the request's outcome. If the call is resumable, Run may instead return an operation
	// that it cannot go on without. It is then called again once that operation has finished.
	Run() (awaited Handle, err error)
}

// Queue runs calls one after another. Its first call is in one of three states:
//
//	state      next
//	ready      running, once some goroutine takes it
//	running    suspended, if it returns an operation; or else its request finishes
//	suspended  ready, when that operation finishes
//
// A switch of goroutines costs several times as much as a short message, so callers run what they can. A resumable call
// is run by the caller that starts it, and later by one that waits or tests for anything. Any other call is run by a
// caller that waits for it with a context that cannot end. The rest is left to a worker goroutine, which exists
// only while a call is ready or running.
//
// The caller of every method holds the engine's lock.
type Queue struct {
	engine     *Engine
	status     match.Status // of every request
	calls      []queuedCall // the unfinished ones, in the order in which they started
	resumables int          // among calls
	running    bool
	awaited    *match.Op // by the first call, from its suspension until it runs again
	hasWorker  bool
	listed     bool // in queues.resumed

	// These tell a program that waits for its calls at once from one that computes meanwhile. See armIfSuspended.
	suspendedAt time.Time // of the first call, if the caller that started it ran it and no worker has since
	quick       bool      // callers finished the last call within backoff.ShortLimit
}

type queuedCall struct {
	Call
	op *match.Op
}

// queues is the engine's state for all of its queues.
type queues struct {
	resumed    []*Queue // those whose awaited operation has finished since a caller last looked
	testing    bool     // a caller is in PollAndResume
	unfinished sync.WaitGroup
	openCalls  int // unfinished, as a number that can be read

	blockingCalls   int  // of openCalls, those that are not resumable
	startingWorkers int  // those that have yet to get the lock
	oneProcessor    bool // GOMAXPROCS was 1 when the last worker started
}

// NewQueue returns an empty queue, whose requests finish with a status.
func (e *Engine) NewQueue(status match.Status) *Queue { return &Queue{engine: e, status: status} }

// Start returns the generalized request of a call. It may release the lock.
func (q *Queue) Start(call Call) *match.Op {
	e := q.engine
	if e.shutDown {
		return e.Machine.FinishedOp(q.status, match.ErrClosed)
	}
	op := e.Machine.StartGeneralized(q)
	q.calls = append(q.calls, queuedCall{call, op})
	q.count(call, 1)
	// To the race detector, a call that the caller runs would come before the caller's early use of a buffer.
	if len(q.calls) == 1 && call.Resumable && !race.Enabled {
		q.runFirst()
		if q.awaited != nil && len(e.networks) > 0 {
			q.suspendedAt = time.Now()
		}
		q.armIfSuspended()
	}
	q.ensureWorker()
	return op
}

func (q *Queue) count(call Call, delta int) {
	e := q.engine
	if call.Resumable {
		q.resumables += delta
	} else {
		e.blockingCalls += delta
	}
	e.openCalls += delta
	e.unfinished.Add(delta)
}

// armIfSuspended lets the next step of a call follow its message at once, though no caller polls. Within a node that is
// left to the ticks, since waking a thread costs more than all the steps do. Nor does it pay for a program
// that is back at once.
func (q *Queue) armIfSuspended() {
	if e := q.engine; q.awaited != nil && len(e.networks) > 0 && !e.polling && !q.quick {
		e.arm()
	}
}

// Drain returns nil once the calls that have started so far have finished, or else the error of ctx.
func (q *Queue) Drain(ctx context.Context) error {
	if len(q.calls) == 0 {
		return nil
	}
	last := q.calls[len(q.calls)-1].op
	return q.engine.Wait(ctx, []Handle{{last, last.Generation}}, KeepWaiting)
}

// NeedsPolling implements match.Runner.
func (q *Queue) NeedsPolling() bool { return q.resumables > 0 && !q.engine.shutDown }

// RunFor implements match.Runner.
func (q *Queue) RunFor(op *match.Op, mayBlock bool) {
	for wanted := (Handle{op, op.Generation}); !wanted.IsDone() && q.isReady() && (mayBlock || q.calls[0].Resumable); {
		q.runFirst()
	}
	q.ensureWorker()
}

// Wake implements match.Waiter, for the operation that the first call awaits.
func (q *Queue) Wake() {
	e := q.engine
	if !q.isReady() {
		return
	}
	if !q.listed {
		q.listed = true
		e.resumed = append(e.resumed, q)
	}
	if !e.polling && !e.testing {
		e.woke = true
		q.ensureWorker()
	}
}

// PollAndResume is PollOnce for a caller that can do without the lock for a moment. It also runs the calls that can go on.
func (e *Engine) PollAndResume() bool {
	if e.openCalls == 0 {
		return e.PollOnce()
	}
	e.testing = true
	moved := e.PollOnce()
	e.testing = false
	resumed := e.resumeCalls()
	return moved || resumed
}

// resumeCalls runs the resumable calls whose operations have finished. It reports whether it may have released the lock for that.
func (e *Engine) resumeCalls() (resumed bool) {
	for len(e.resumed) > 0 {
		last := len(e.resumed) - 1
		q := e.resumed[last]
		e.resumed[last] = nil
		e.resumed = e.resumed[:last]
		q.listed = false
		if len(q.calls) > 0 {
			q.RunFor(q.calls[len(q.calls)-1].op, false)
			resumed = true
		}
	}
	return resumed
}

func (q *Queue) isReady() bool {
	return len(q.calls) > 0 && !q.running && (q.awaited == nil || q.awaited.Finished != 0)
}

func (q *Queue) ensureWorker() {
	if e := q.engine; q.isReady() && !q.hasWorker {
		q.hasWorker = true
		e.startingWorkers++
		e.oneProcessor = runtime.GOMAXPROCS(0) == 1
		e.background.Go(q.work)
		// Go keeps a thread's newest goroutine for that thread, and an idle one sleeps for 50 µs before it takes it.
		// So another goroutine takes that place, and the worker starts at once though the caller goes on computing.
		e.background.Go(func() {})
	}
}

func (q *Queue) work() {
	q.engine.Lock()
	defer q.engine.Unlock()
	q.engine.startingWorkers--
	for q.isReady() {
		q.suspendedAt, q.quick = time.Time{}, false
		q.runFirst()
		q.armIfSuspended()
	}
	q.hasWorker = false
}

// runFirst runs a call that is ready, and releases the lock meanwhile.
func (q *Queue) runFirst() {
	e, call := q.engine, q.calls[0]
	if q.awaited != nil {
		RemoveWaiter(q.awaited, q)
		q.awaited = nil
	}
	q.running = true
	e.Unlock()
	awaited, err := call.Run()
	e.Lock()
	q.running = false
	if awaited.Op == nil {
		q.finishFirst(err)
	} else if !awaited.IsDone() {
		q.awaited = awaited.Op
		e.Machine.AddWaiter(awaited.Op, q)
	}
}

func (q *Queue) finishFirst(err error) {
	if !q.suspendedAt.IsZero() {
		q.suspendedAt, q.quick = time.Time{}, time.Since(q.suspendedAt) < backoff.ShortLimit
	}
	call := q.calls[0]
	q.calls[0] = queuedCall{}
	if len(q.calls) == 1 {
		q.calls = q.calls[:0] // keeps the room for the next call
	} else {
		q.calls = q.calls[1:]
	}
	q.engine.Machine.FinishGeneralized(call.op, q.status, err)
	q.count(call.Call, -1)
}
