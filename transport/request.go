package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Request is a send or receive under way. It is a small value. The zero Request is inactive, and counts as finished.
// The outcome can be taken once; after that the request and its copies give ErrStaleRequest.
type Request struct {
	endpoint   *Endpoint
	op         *match.Op
	generation uint64
}

func (e *Endpoint) request(op *match.Op) Request { return Request{e, op, op.Generation} }

// collect takes the outcome of a request that is finished or stale.
func (e *Endpoint) collect(r Request) (Status, error) {
	if r.op.Generation != r.generation {
		return Status{}, ErrStaleRequest
	}
	if race.Enabled {
		e.races.release(r.op)
		showOutcome(r.op)
	}
	status, err := r.op.Status, r.op.Err
	e.machine.Release(r.op)
	return status, err
}

// complete waits for an operation that no request refers to, and withdraws it if ctx ends.
func (e *Endpoint) complete(ctx context.Context, op *match.Op) (Status, error) {
	r := e.request(op)
	if op.Finished != 0 {
		return e.collect(r)
	}
	if _, err := e.await(ctx, []Request{r}); err != nil {
		return e.giveUp(r, err)
	}
	return e.collect(r)
}

// Wait waits for the outcome. If ctx ends first only the wait ends: the request goes on, and keeps its buffer.
func (r Request) Wait(ctx context.Context) (Status, error) {
	if r.op == nil {
		return nullStatus, nil
	}
	e := r.endpoint
	e.lock()
	if r.op.Finished == 0 {
		if _, err := e.await(ctx, []Request{r}); err != nil {
			e.unlock()
			return Status{}, err
		}
	}
	status, err := e.collect(r)
	e.unlock()
	return status, err
}

// Test is Wait without the wait. It reports whether the request has finished.
func (r Request) Test() (Status, bool, error) {
	i, status, done, err := TestAny([]Request{r})
	if i < 0 && done {
		status = nullStatus
	}
	return status, done, err
}

// endpointOf returns the endpoint of the active requests, or nil if there are none.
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

// take collects an entry's outcome, and makes the entry inactive.
func (e *Endpoint) take(r *Request) (Status, error) {
	status, err := e.collect(*r)
	*r = Request{}
	return status, err
}

// WaitAll waits for all of the requests, even after one has failed, makes their entries inactive and joins
// their errors. If ctx ends, the entries that have not finished stay active.
func WaitAll(ctx context.Context, reqs []Request) error {
	e, err := endpointOf(reqs)
	if e == nil {
		return err
	}
	e.lock()
	defer e.unlock()
	var ended error
	for i := range reqs {
		if op := reqs[i].op; op != nil && op.Finished == 0 && ended == nil {
			_, ended = e.await(ctx, reqs[i:i+1])
		}
	}
	err = e.takeFinished(reqs)
	if anyEndpoint(reqs) == nil { // the last one finished as ctx ended
		ended = nil
	}
	if err != nil {
		return errors.Join(err, ended)
	}
	return ended
}

// TestAll is WaitAll if all of the requests have finished. Otherwise it reports false, and changes nothing.
func TestAll(reqs []Request) (bool, error) {
	e, err := endpointOf(reqs)
	if e == nil {
		return err == nil, err
	}
	e.lock()
	defer e.unlock()
	moved := e.pollOnce()
	for i := range reqs {
		if reqs[i].op != nil && earliest(reqs[i:i+1]) < 0 {
			if !moved {
				e.missed()
			}
			return false, nil
		}
	}
	return true, e.takeFinished(reqs)
}

func (e *Endpoint) takeFinished(reqs []Request) error {
	var errs []error
	for i := range reqs {
		if earliest(reqs[i:i+1]) < 0 {
			continue
		}
		if _, err := e.take(&reqs[i]); err != nil {
			errs = append(errs, fmt.Errorf("request %d: %w", i, err))
		}
	}
	return errors.Join(errs...)
}
