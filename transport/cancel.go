package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// A call whose context has ended cuts its message only if the peer has neither moved it nor been seen to run for stallLimit.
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
	for stalls := 0; op.Finished == 0 && stalls < stallSteps; {
		progress := op.Progress()
		e.awaitFor(r, stallLimit/stallSteps)
		stalls++
		// Asking after the peer is costly, so it begins only when half of the time has passed.
		if op.Finished == 0 && (op.Progress() != progress || stalls > stallSteps/2 && e.isWorthAwaiting(op)) {
			stalls = 0
		}
	}
}

// isWorthAwaiting reports whether an operation that does not move is likely to finish all the same.
func (e *Endpoint) isWorthAwaiting(op *match.Op) bool {
	peer, _ := op.Peer()
	// Data in a socket may or may not arrive in time, and only the receiver can tell. The peer timeout bounds that wait.
	return op.AwaitsFIN() && !e.isLocal(peer) || e.isRunning(peer)
}

// IsRunning reports whether a member's process is known to be at work, so that it will answer in the end.
// One with many busy goroutines can take any time over that. Of a rank on another node, only a later call can know it.
func (c *Channel) IsRunning(rank int) bool {
	c.endpoint.lock()
	defer c.endpoint.unlock()
	return c.endpoint.isRunning(c.channel.Peer(rank))
}

func (e *Endpoint) isRunning(peer int) bool {
	switch {
	case e.closed || e.cohabit || peer == e.rank: // goroutines of this process have had as many turns as the caller
		return false
	case e.isLocal(peer):
		return e.node.IsRunning(peer)
	default:
		return e.mesh.IsRunning(peer)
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
