package coll

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// A nonblocking collective is its blocking form, run by the group's queue (group.Internals.StartCall). The queue runs its
// calls one after another, and a blocking collective first waits for the queue to drain. So all collectives still run
// one at a time, in the order in which they started.

// maxResumable is the most bytes of a nonblocking collective that is resumable (journal.go). A longer one costs more to
// copy than a goroutine costs to wake, so it runs as a blocking call on the queue's goroutine.
const maxResumable = 32 * size.KiB

// queuedContext is the context of a call in the queue. It never ends, and tells begin that the call has its turn already.
type queuedContext struct {
	context.Context
	journal *journal // nil unless the call is resumable
}

// Ibarrier starts a Barrier.
func (q *Sequence) Ibarrier() transport.Request {
	return q.start(Ibarrier, nil, nil, q.Barrier)
}

// Ibcast starts a Bcast.
func (q *Sequence) Ibcast(datatype elem.Datatype, buf []byte, root int) transport.Request {
	written := buf
	if q.group.Rank() == root {
		written = nil
	}
	return q.start(Ibcast, buf, written, func(ctx context.Context) error { return q.Bcast(ctx, datatype, buf, root) })
}

// Iallreduce starts an Allreduce.
func (q *Sequence) Iallreduce(datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) transport.Request {
	return q.start(Iallreduce, send, recv, func(ctx context.Context) error {
		return q.Allreduce(ctx, datatype, send, recv, kind, func(dst, a, b []byte) {
			if !q.journal.isReplaying() {
				combine(dst, a, b)
			}
		})
	})
}

// start queues a collective that reads one buffer and writes another.
func (q *Sequence) start(what Call, read, written []byte, collective func(context.Context) error) transport.Request {
	if err := q.acquire(what); err != nil {
		return q.group.FailedRequest(fmt.Errorf("%v: %w", what, err))
	}
	defer q.release()
	q.mayHaveQueued = true
	resumable, run := len(read) <= maxResumable, afterTouching(read, written, collective)
	return q.group.StartCall(resumable, func() (transport.Request, error) { return q.runQueued(what, resumable, run) })
}

// runQueued runs a collective until it ends, or returns the request at which it is suspended. It turns a panic of the
// program's operator into an error, since the goroutine may be one on which the program does not expect it.
func (q *Sequence) runQueued(what Call, resumable bool, collective func(context.Context) error) (awaited transport.Request, err error) {
	q.runningQueued.Store(uint32(what))
	q.queued = queuedContext{Context: context.Background()}
	if resumable {
		q.queued.journal = &q.journal
	}
	defer func() {
		if value := recover(); value != nil {
			q.fail(fmt.Errorf("%v: panic: %v", what, value))
			err = fmt.Errorf("%w\n\n%s", q.fatalErr, debug.Stack())
		}
		if awaited == (transport.Request{}) {
			q.journal.reset()
			q.runningQueued.Store(0)
		}
	}()
	err = collective(&q.queued)
	return q.journal.awaited, err
}

// afterTouching shows the race detector that the buffers are in use from now on. The collective's own accesses cannot
// show that, since the kernel or the caller's own goroutine may make them.
func afterTouching(read, written []byte, collective func(context.Context) error) func(context.Context) error {
	if !race.Enabled {
		return collective
	}
	touched := make(chan struct{})
	go func() {
		race.ReadBuffer(read)
		race.WriteBuffer(written)
		close(touched)
	}()
	return func(ctx context.Context) error {
		<-touched
		return collective(ctx)
	}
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
