package rma

import (
	"container/list"
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/transport"
)

// Request is an operation that may still be in progress. It is a small value, and the zero Request has finished. Wait
// and Test may be called any number of times.
type Request struct {
	pending *pendingOp
	err     error
}

// Wait waits until the caller may use the operation's buffers again. If ctx ends first, the operation continues.
func (r Request) Wait(ctx context.Context) error {
	if r.pending == nil {
		return r.err
	}
	done, err := r.pending.wait(ctx)
	if !done {
		return ctx.Err()
	}
	return err
}

// Test is like Wait, but does not block. It reports whether the operation has finished.
func (r Request) Test() (bool, error) {
	p := r.pending
	if p == nil {
		return true, r.err
	}
	select {
	case p.lock <- struct{}{}:
		return p.advance(transport.Request.Test)
	default:
		return false, nil
	}
}

// Done returns a channel that is closed once the operation has finished, for use in a select. Wait then returns at once.
func (r Request) Done() <-chan struct{} {
	p := r.pending
	if p == nil {
		return transport.Request{}.Done()
	}
	requests := make([]transport.Request, len(p.replies))
	for i, reply := range p.replies {
		requests[i] = reply.request
	}
	return p.window.group.AllDone(requests)
}

// WaitAll waits for all of the requests, even after one has failed, and joins their errors.
func WaitAll(ctx context.Context, reqs []Request) error {
	var errs []error
	for _, r := range reqs {
		if err := r.Wait(ctx); err != nil && (ctx.Err() == nil || len(errs) == 0) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// pendingOp is an Rget or RgetAccumulate that waits for its replies. Both its Request and a flush may wait for them.
type pendingOp struct {
	window    *window
	target    *targetState
	lock      chan struct{} // guards the fields below; a channel, so that a context can end the wait for it
	entry     *list.Element // its place in target.requests, while replies are outstanding
	replies   []reply       // does not change once the program has the Request, so Done reads it without the lock
	collected int           // of replies
	err       error
}

// reply is the posted receive for one piece of a pendingOp.
type reply struct {
	request transport.Request
	header  header
	length  int
}

func (w *window) newPending(t *targetState) *pendingOp {
	return &pendingOp{window: w, target: t, lock: make(chan struct{}, 1)}
}

// start sends one piece of the operation. It posts the receive first, so that the reply goes straight into the caller's
// buffer and never waits at the target.
func (p *pendingOp) start(ctx context.Context, h header, payload, into []byte, begun bool) {
	w, t := p.window, p.target
	p.lock <- struct{}{}
	defer func() { <-p.lock }()
	if p.err != nil {
		return
	}
	h.Reply = w.nextReplyTag(h.Call)
	receive := w.channel.Irecv(bytesOf(into), t.rank, int(h.Reply))
	p.err = w.sendPiece(ctx, t, h, payload, begun)
	if p.err != nil {
		receive.Cancel()
		return
	}
	p.replies = append(p.replies, reply{receive, h, len(into)})
	t.remoteState.mu.Lock()
	defer t.remoteState.mu.Unlock()
	if p.entry == nil {
		p.entry = t.requests.PushBack(p)
	}
}

// wait returns true and the operation's error, or false if ctx ends first.
func (p *pendingOp) wait(ctx context.Context) (done bool, err error) {
	select {
	case p.lock <- struct{}{}:
	default: // only then may an ended ctx win
		select {
		case p.lock <- struct{}{}:
		case <-ctx.Done():
			return false, nil
		}
	}
	return p.advance(func(r transport.Request) (transport.Status, bool, error) {
		status, err := r.Wait(ctx)
		return status, !ended(ctx, err), err
	})
}

// advance collects replies in order, until check finds one unfinished. The caller holds p.lock, and advance releases
// it.
func (p *pendingOp) advance(check func(transport.Request) (transport.Status, bool, error)) (bool, error) {
	defer func() { <-p.lock }()
	t := p.target
	for ; p.collected < len(p.replies); p.collected++ {
		r := p.replies[p.collected]
		status, done, err := check(r.request)
		if !done {
			return false, nil
		}
		if p.err == nil {
			p.err = t.checkReply(r.header, r.length, status, t.messageError(context.Background(), err))
		}
	}
	t.remoteState.mu.Lock()
	defer t.remoteState.mu.Unlock()
	if p.entry != nil {
		t.requests.Remove(p.entry)
		p.entry = nil
	}
	return true, p.err
}
