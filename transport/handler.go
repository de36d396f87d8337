package transport

import (
	"context"

	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
)

// This file has active messages: receives whose handler is run by whoever runs the progress engine.
// The interface Handlers of package internal/group documents the methods of groupInternals.

// handledRecv is a receive with a handler. It is a match.Waiter and a progress.Task. The engine's lock guards it.
type handledRecv struct {
	request Request
	handle  func(Status, error)
}

// start posts the receive. It may be called again once the handler has been called.
func (h *handledRecv) start(c *Channel, buf Buffer, src, tag int) {
	op := c.startRecv(buf, nil, src, tag)
	h.request = c.endpoint.request(op)
	op.Waiters = append(op.Waiters, h)
	if op.Finished != 0 {
		h.Wake()
	}
}

func (h *handledRecv) Wake() { h.request.endpoint.engine.Schedule(h) }

// Run calls the handler, unless the receive has been withdrawn, or was woken without having finished.
func (h *handledRecv) Run() {
	r := h.request
	if r.handle.IsStale() || !r.handle.IsDone() {
		return
	}
	progress.RemoveWaiter(r.handle.Op, h)
	h.handle(r.endpoint.takeOutcome(r))
}

func (g *groupInternals) Serve(c *Channel, buf Buffer, src, tag int, handle func(Status) bool) (status Status, err error) {
	ended := make(chan struct{})
	var recv handledRecv
	recv.handle = func(s Status, recvErr error) {
		if recvErr == nil && handle(s) {
			recv.start(c, buf, src, tag)
			return
		}
		status, err = s, recvErr
		c.engine.NoteWoken()
		close(ended)
	}
	c.engine.Lock()
	recv.start(c, buf, src, tag)
	if c.engine.Machine.HasBacklog() {
		c.engine.PollOnce() // a wildcard receive may have to ask the senders that are out of credit
	}
	c.engine.Unlock()
	<-ended
	return status, err
}

func (g *groupInternals) RunAsHandler(handler func()) {
	g.endpoint.engine.Lock()
	defer g.endpoint.engine.Unlock()
	handler()
	if g.endpoint.engine.Machine.HasBacklog() {
		g.endpoint.engine.PollOnce()
	}
}

func (g *groupInternals) SendBatched(ctx context.Context, c *Channel, buf Buffer, dst, tag int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.engine.Lock()
	op := c.startSend(buf, dst, tag, Standard, true)
	if op == nil {
		c.engine.UnlockBatching()
		return nil
	}
	defer c.engine.Unlock()
	_, err := c.endpoint.complete(ctx, op)
	return err
}

func (g *groupInternals) HandlerSend(c *Channel, buf Buffer, dst, tag int) Request {
	if c.engine.IsShutDown() {
		return Request{}
	}
	op, sent := c.channel.TrySendEager(buf, dst, tag)
	if !sent {
		op = c.channel.Send(buf, dst, tag, false)
	}
	if op == nil {
		return Request{}
	}
	return c.endpoint.request(op)
}

func (g *groupInternals) HandlerRecv(c *Channel, buf Buffer, src, tag int, handle func(Status, error)) Request {
	recv := &handledRecv{handle: handle}
	recv.start(c, buf, src, tag)
	return recv.request
}

func (g *groupInternals) HandlerTest(r Request) bool {
	if r.endpoint == nil {
		return true
	}
	done := r.handle.IsDone()
	if done {
		_, _ = r.endpoint.takeOutcome(r)
	}
	return done
}

func (g *groupInternals) HandlerWithdraw(r Request) {
	if r.handle.IsStale() {
		return
	}
	op := r.handle.Op
	clear(op.Waiters)
	op.Waiters = op.Waiters[:0]
	r.endpoint.engine.Machine.Withdraw(op, ErrCancelled)
	_, _ = r.endpoint.takeOutcome(r)
}

func (g *groupInternals) HandlerEvicted() error { return g.endpoint.evictionError() }

func (g *groupInternals) HandlerWoke() { g.endpoint.engine.NoteWoken() }
