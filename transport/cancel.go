package transport

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A call whose context has ended cuts its message only if the peer has not moved for stallLimit.
// That time is counted in steps, each with a poll, so that a pause of this process is not blamed on the peer.
const (
	stallLimit = 2 * time.Second
	stallSteps = 20
)

// giveUp ends a request whose caller has stopped waiting, and takes its outcome. One that has not matched ends with
// the given error and no effect. One that has, or may have, goes on while it makes progress. The caller holds the lock.
func (e *Endpoint) giveUp(r Request, ended error) (Status, error) {
	op := r.op
	awaitsAnswer := e.machine.Cancel(op)
	if awaitsAnswer || op.Matched() {
		e.awaitWhileMoving(r)
	}
	if op.Finished == 0 {
		// A caller takes the context's error to mean that nothing has happened, so this must not match it.
		e.machine.Withdraw(op, fmt.Errorf("%w: its peer stalled for %v after the call was given up (%s)", ErrCut, stallLimit, ended.Error()))
	}
	status, err := e.collect(r)
	if errors.Is(err, ErrCancelled) {
		err = ended
	}
	return status, err
}

// awaitWhileMoving returns when the request has finished or stalled.
func (e *Endpoint) awaitWhileMoving(r Request) {
	op := r.op
	peer, _ := op.Peer()
	for stalls := 0; op.Finished == 0 && stalls < stallSteps; {
		progress := op.Progress()
		e.awaitFor(r, stallLimit/stallSteps)
		stalls++
		// Data in a socket may or may not arrive in time, and only the receiver can tell. The peer timeout bounds that wait.
		if op.Finished == 0 && (op.Progress() != progress || op.AwaitsVerdict() && !e.isLocal(peer)) {
			stalls = 0
		}
	}
}

// awaitFor waits for a request that is being withdrawn. A peer that has closed the channel still answers for those.
func (e *Endpoint) awaitFor(r Request, patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, _ = e.awaitAny(ctx, []Request{r}, false) // the caller looks at the request itself
}

// pin keeps an operation's outcome readable while somebody else may collect it.
type pin struct{}

func (pin) Wake() {}

// Cancel withdraws the request, unless it is too late, and reports whether it did. If so, the buffer is free,
// and the outcome is ErrCancelled. The receiver of a send may have to agree. If it has not answered within 2 s,
// Cancel reports false, and the request goes on until the answer makes it succeed or end with ErrCancelled.
func (r Request) Cancel() bool {
	if r.op == nil {
		return false
	}
	e, op := r.endpoint, r.op
	e.lock()
	defer e.unlock()
	if op.Generation != r.generation || op.Finished != 0 {
		return false
	}
	op.Waiters = append(op.Waiters, pin{})
	defer removeWaiter(op, pin{})
	if e.machine.Cancel(op) {
		e.awaitFor(r, stallLimit)
	}
	cancelled := op.Finished != 0 && errors.Is(op.Err, ErrCancelled)
	if cancelled {
		e.races.release(op)
	}
	return cancelled
}
