package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
)

// Request is a send, receive or collective under way. It is a small value. The zero Request is inactive, and counts as finished.
// The outcome can be taken once; after that the request and its copies give ErrStaleRequest.
type Request struct {
	endpoint *Endpoint // nil if the request is inactive
	handle   progress.Handle
}

// The caller of each method of Endpoint in this file holds the engine's lock.

func (e *Endpoint) request(op *match.Op) Request {
	return Request{e, progress.Handle{Op: op, Generation: op.Generation}}
}

// takeOutcome returns the outcome of a request that is done, and lets the machine reuse its operation.
func (e *Endpoint) takeOutcome(r Request) (Status, error) {
	if r.handle.IsStale() {
		return Status{}, ErrStaleRequest
	}
	op := r.handle.Op
	if race.Enabled {
		e.races.release(op)
		raceAcquireOutcome(op)
	}
	status, err := op.Status, op.Err
	e.engine.Machine.Release(op)
	return status, err
}

// takeEntry is takeOutcome for an entry of a list, which it makes inactive.
func (e *Endpoint) takeEntry(r *Request) (Status, error) {
	status, err := e.takeOutcome(*r)
	*r = Request{}
	return status, err
}

// await returns nil once an active request is done, or else the error of ctx.
func (e *Endpoint) await(ctx context.Context, r Request) error {
	if r.handle.Op.Finished != 0 {
		return nil
	}
	return e.engine.Wait(ctx, []progress.Handle{r.handle}, progress.FailOperation)
}

// complete waits for the operation of a blocking call and takes its outcome. If ctx ends, it withdraws the operation.
// The lock is released while it waits.
func (e *Endpoint) complete(ctx context.Context, op *match.Op) (Status, error) {
	r := e.request(op)
	if err := e.await(ctx, r); err != nil {
		return e.withdraw(r, err)
	}
	return e.takeOutcome(r)
}

// Wait waits for the outcome. If ctx ends first, only the wait ends: the request goes on, and keeps its buffer.
func (r Request) Wait(ctx context.Context) (status Status, err error) {
	e := r.endpoint
	if e == nil {
		return nullStatus, nil
	}
	e.engine.Lock()
	err = e.await(ctx, r)
	if err == nil {
		status, err = e.takeOutcome(r)
	}
	e.engine.Unlock()
	return status, err
}

// Test is Wait without the wait. It reports whether the request has finished.
func (r Request) Test() (Status, bool, error) {
	e := r.endpoint
	if e == nil {
		return nullStatus, true, nil
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	moved := r.handle.IsDone() || e.engine.PollAndResume()
	if !r.handle.IsDone() {
		if !moved {
			e.engine.YieldAfterMiss()
		}
		return Status{}, false, nil
	}
	status, err := e.takeOutcome(r)
	return status, true, err
}

// Done returns a channel that is closed once the request has finished, for use in a select. Wait then returns at once,
// and the buffer is the endpoint's until it has. From the call of Done on, the request counts as waited for:
// it fails if its peer has left.
func (r Request) Done() <-chan struct{} {
	e := r.endpoint
	if e == nil {
		return progress.Closed
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	return e.engine.Done(r.handle)
}

// endpointOf returns the endpoint of the active requests, or nil if there are none. They must all have the same.
func endpointOf(reqs []Request) (*Endpoint, error) {
	var e *Endpoint
	for i := range reqs {
		if other := reqs[i].endpoint; e == nil {
			e = other
		} else if other != nil && other != e {
			return nil, errors.New("the requests belong to different ranks")
		}
	}
	return e, nil
}

// WaitAll waits for all of the requests, even after one has failed, makes their entries inactive and joins
// their errors. If ctx ends, the entries that have not finished stay active.
func WaitAll(ctx context.Context, reqs []Request) error {
	e, err := endpointOf(reqs)
	if e == nil {
		return err
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	var ctxErr error
	for i := 0; i < len(reqs) && ctxErr == nil; i++ {
		if r := &reqs[i]; r.endpoint != nil && !r.handle.IsDone() {
			ctxErr = e.await(ctx, *r)
		}
	}
	err = e.takeFinished(reqs)
	if ctxErr != nil && anyEndpoint(reqs) == nil { // the last request finished just as ctx ended
		ctxErr = nil
	}
	if err != nil {
		return errors.Join(err, ctxErr)
	}
	return ctxErr
}

// TestAll is WaitAll if all of the requests have finished. Otherwise it reports false, and changes nothing.
func TestAll(reqs []Request) (bool, error) {
	e, err := endpointOf(reqs)
	if e == nil {
		return err == nil, err
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	moved := e.engine.PollAndResume()
	for i := range reqs {
		if reqs[i].endpoint != nil && !reqs[i].handle.IsDone() {
			if !moved {
				e.engine.YieldAfterMiss()
			}
			return false, nil
		}
	}
	return true, e.takeFinished(reqs)
}

// takeFinished takes the outcome of each entry that is done, and joins their errors.
func (e *Endpoint) takeFinished(reqs []Request) error {
	var errs []error
	for i := range reqs {
		if !reqs[i].handle.IsDone() {
			continue
		}
		if _, err := e.takeEntry(&reqs[i]); err != nil {
			errs = append(errs, entryError(i, err))
		}
	}
	return errors.Join(errs...)
}

func entryError(i int, err error) error { return fmt.Errorf("request %d: %w", i, err) }
