package coll

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// A nonblocking collective is its blocking form, run by the group's queue (group.Internals.StartCall). The queue runs its
// calls one after another, and a blocking collective first waits for the queue to drain. So all collectives still run
// one at a time, in the order in which they started.

// queuedContext is the context of a call in the queue. It never ends, and tells begin that the call has its turn already.
type queuedContext struct {
	context.Context
	journal *journal // nil unless the call is resumable
}

// nonblockingCall is a nonblocking collective and its arguments. It is not a closure, so that it can be used again.
type nonblockingCall struct {
	sequence   *Sequence
	what       Call
	datatype   elem.Datatype
	send, recv []byte // what the call reads, and what it writes
	root       int
	kind       reduce.Kind
	combine    Combiner
	touched    chan struct{}                     // see touchBuffers
	boundRun   func() (transport.Request, error) // run, as a method value
}

var spareCalls sync.Pool

func (q *Sequence) newCall(what Call, datatype elem.Datatype, send, recv []byte) *nonblockingCall {
	c, found := spareCalls.Get().(*nonblockingCall)
	if !found {
		c = new(nonblockingCall)
		c.boundRun = c.run
	}
	c.sequence, c.what, c.datatype, c.send, c.recv = q, what, datatype, send, recv
	return c
}

// Ibarrier starts a Barrier.
func (q *Sequence) Ibarrier() transport.Request { return q.newCall(Ibarrier, 0, nil, nil).start() }

// Ibcast starts a Bcast.
func (q *Sequence) Ibcast(datatype elem.Datatype, buf []byte, root int) transport.Request {
	c := q.newCall(Ibcast, datatype, buf, nil)
	c.root = root
	if q.group.Rank() != root {
		c.recv = buf
	}
	return c.start()
}

// Iallreduce starts an Allreduce.
func (q *Sequence) Iallreduce(datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) transport.Request {
	c := q.newCall(Iallreduce, datatype, send, recv)
	c.kind, c.combine = kind, combine
	return c.start()
}

// start gives the call to the group's queue.
func (c *nonblockingCall) start() transport.Request {
	q := c.sequence
	if err := q.acquire(c.what); err != nil {
		return q.group.FailedRequest(fmt.Errorf("%v: %w", c.what, err))
	}
	defer q.release()
	q.mayHaveQueued = true
	if race.Enabled {
		c.touchBuffers()
	}
	return q.group.StartCall(c.isResumable(), c.boundRun)
}

// isResumable reports whether the call is short enough to be resumable (journal.go). A longer one costs more to copy than
// a goroutine costs to wake, so it runs as a blocking call on the queue's goroutine. Copies within a node are the faster ones,
// unless ranks share CPUs, where only a blocking call can use the send buffer.
func (c *nonblockingCall) isResumable() bool {
	const acrossNodes, withinNode = 32 * size.KiB, 256 * size.KiB
	q := c.sequence
	return len(c.send) <= acrossNodes || len(c.send) <= withinNode && q.layout.flat && !q.group.Oversubscribed()
}

// run runs the collective until it ends, or returns the request at which it is suspended. It turns a panic of the
// program's operator into an error, since the goroutine may be one on which the program does not expect it.
func (c *nonblockingCall) run() (awaited transport.Request, err error) {
	if race.Enabled {
		<-c.touched
	}
	q := c.sequence
	cpu.StoreRelease(&q.runningQueued, uint32(c.what))
	q.queued = queuedContext{Context: context.Background()}
	if c.isResumable() {
		q.queued.journal = &q.journal
	}
	defer func() {
		if value := recover(); value != nil {
			q.fail(fmt.Errorf("%v: panic: %v", c.what, value))
			err = fmt.Errorf("%w\n\n%s", q.fatalErr, debug.Stack())
		}
		if awaited == (transport.Request{}) {
			q.journal.reset()
			cpu.StoreRelease(&q.runningQueued, 0)
			*c = nonblockingCall{boundRun: c.boundRun}
			spareCalls.Put(c)
		}
	}()
	switch c.what {
	case Ibarrier:
		err = q.Barrier(&q.queued)
	case Ibcast:
		err = q.Bcast(&q.queued, c.datatype, c.send, c.root)
	default:
		err = q.Allreduce(&q.queued, c.datatype, c.send, c.recv, c.kind, c.combineOnce)
	}
	return q.journal.awaited, err
}

// combineOnce applies the operator, unless an earlier run has done so.
func (c *nonblockingCall) combineOnce(dst, a, b []byte) {
	if !c.sequence.journal.isReplaying() {
		c.combine(dst, a, b)
	}
}

// touchBuffers shows the race detector that the buffers are in use from now on. The collective's own accesses cannot
// show that, since the kernel or the caller's own goroutine may make them.
func (c *nonblockingCall) touchBuffers() {
	c.touched = make(chan struct{})
	go func() {
		race.ReadBuffer(c.send)
		race.WriteBuffer(c.recv)
		close(c.touched)
	}()
}

// awaitQueued follows acquire in a blocking call, and waits for the nonblocking collectives that started before that call.
// If ctx ends first, it undoes acquire. Those go on, and the collectives after them fail, as after any cancelled collective.
func (q *Sequence) awaitQueued(ctx context.Context) error {
	err := q.group.DrainCalls(ctx)
	if err == nil {
		q.mayHaveQueued = false
		return nil
	}
	q.failAfterQueued(err)
	q.release()
	return err
}

func (q *Sequence) failAfterQueued(cause error) {
	q.group.StartCall(true, func() (transport.Request, error) {
		if q.fatalErr == nil {
			q.fail(cause)
		}
		return transport.Request{}, nil
	})
}
