package rma

import (
	"container/list"
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/transport"
)

// Request is an operation that may still be under way. It is a small value, and the zero one has finished.
// Its outcome can be taken any number of times.
type Request struct {
	pending *pendingOp
	err     error
}

// Wait waits until the operation's buffers are the caller's again. If ctx ends first only the wait ends.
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

// Test is Wait without the wait. It reports whether the operation has finished.
func (r Request) Test() (bool, error) {
	p := r.pending
	if p == nil {
		return true, r.err
	}
	select {
	case p.lock <- struct{}{}:
		return p.advance(func(r transport.Request) (transport.Status, bool, error) { return r.Test() })
	default:
		return false, nil
	}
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

// pendingOp is the replies that one operation waits for. Both its Request and a flush may wait for them.
type pendingOp struct {
	window  *window
	target  *target
	lock    chan struct{} // a lock that a context can give up on; it guards the rest
	entry   *list.Element // among the target's requests, while there are replies
	replies []reply
	err     error
}

type reply struct {
	request transport.Request
	header  header
	length  int
}

func (w *window) newPending(t *target) *pendingOp {
	return &pendingOp{window: w, target: t, lock: make(chan struct{}, 1)}
}

// start adds a piece. Its receive is posted first, so that the reply lands in place and never waits at the target.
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

// wait returns the operation's outcome, unless ctx ends first.
func (p *pendingOp) wait(ctx context.Context) (done bool, err error) {
	select {
	case p.lock <- struct{}{}:
	default:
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

// advance takes the replies that settle can finish, and gives up the turn.
func (p *pendingOp) advance(settle func(transport.Request) (transport.Status, bool, error)) (bool, error) {
	defer func() { <-p.lock }()
	t := p.target
	for ; len(p.replies) > 0; p.replies = p.replies[1:] {
		r := p.replies[0]
		status, done, err := settle(r.request)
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
