package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
)

// withdraw ends the request of a blocking call whose context has ended, and takes the outcome.
// A request that has not matched ends with ctxErr, and has no effect. A request that has matched, or may have, goes on
// for as long as its peer does not stall. The caller holds the lock.
func (e *Endpoint) withdraw(r Request, ctxErr error) (Status, error) {
	machine, op := e.engine.Machine, r.handle.Op
	awaitsAnswer := machine.Cancel(op)
	if awaitsAnswer || op.Matched() {
		e.awaitUnlessStalled(r.handle)
	}
	if op.Finished == 0 {
		// A caller takes the context's error to mean that nothing has happened, so this error must not match that one.
		machine.Withdraw(op, fmt.Errorf("%w: its peer stalled for %v after the call was given up (%s)", ErrCut, e.stallLimit, ctxErr.Error()))
	}
	status, err := e.takeOutcome(r)
	if errors.Is(err, ErrCancelled) {
		err = ctxErr
	}
	return status, err
}

// awaitUnlessStalled returns when an operation has finished, or its peer has stalled. The caller holds the lock.
func (e *Endpoint) awaitUnlessStalled(h progress.Handle) {
	var before uint64
	await := func(ctx context.Context) bool {
		if !h.IsDone() {
			before = h.Op.Progress()
		}
		return e.engine.Wait(ctx, []progress.Handle{h}, progress.KeepWaiting) == nil || h.IsDone()
	}
	advanced := func() bool { return h.Op.Progress() != before }
	isRunning := func() bool {
		peer, _ := h.Op.Peer()
		// Data that is all in a socket may or may not arrive, and only the receiver can tell. The peer timeout bounds that wait.
		return h.Op.AwaitsFIN() && !e.engine.Node.Serves(peer) || e.isRunning(peer)
	}
	backoff.UntilStalled(e.stallLimit, await, advanced, isRunning)
}

// isRunning reports whether a peer's process is known to be at work. The caller holds the lock.
func (e *Endpoint) isRunning(peer int) bool {
	// That this process runs says nothing of a rank within it.
	if e.engine.IsShutDown() || e.config.InProcess || peer == e.config.Rank {
		return false
	}
	return e.engine.Links.To(peer).IsRunning(peer)
}

// noopWaiter is a waiter that only keeps an operation's outcome readable, while another goroutine may take that outcome.
type noopWaiter struct{}

func (noopWaiter) Wake() {}

// Cancel withdraws the request, unless it is too late, and reports whether it did. If so, the buffer is free,
// and the outcome is ErrCancelled. The receiver of a send may have to agree. If it has not answered within 2 s,
// Cancel reports false, and the request goes on until the answer makes it succeed or end with ErrCancelled.
// For a collective it is always too late.
func (r Request) Cancel() bool {
	e, op := r.endpoint, r.handle.Op
	if e == nil {
		return false
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	if r.handle.IsDone() {
		return false
	}
	awaitsAnswer := e.engine.Machine.Cancel(op)
	if awaitsAnswer {
		op.Waiters = append(op.Waiters, noopWaiter{})
		defer progress.RemoveWaiter(op, noopWaiter{})
		ctx, cancel := context.WithTimeout(context.Background(), e.stallLimit)
		defer cancel()
		_ = e.engine.Wait(ctx, []progress.Handle{r.handle}, progress.KeepWaiting) // the operation shows how the wait ended
	}
	cancelled := op.Finished != 0 && (!awaitsAnswer || errors.Is(op.Err, ErrCancelled))
	if cancelled && race.Enabled {
		e.races.release(op)
	}
	return cancelled
}
