package transport

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Values that stand in for a rank or a tag.
const (
	AnySource = match.AnySource // a receive takes a message from any rank
	AnyTag    = match.AnyTag    // a receive takes a message with any tag
	ProcNull  = -3              // a send or receive succeeds at once, and moves nothing
)

// MaxTag is the largest tag. The smallest is 0.
const MaxTag = math.MaxInt32

// Buffer is the memory of a message, and the size of its elements, which must be the same at both ends.
type Buffer = match.Buffer

// Status describes a message: its Source, its Tag and its Count of elements.
type Status = match.Status

// Mode says when a send finishes.
type Mode bool

// The modes.
const (
	Standard    Mode = false // when its buffer may be used again
	Synchronous Mode = true  // and not before a receive has matched it
)

// Channel carries messages among the members of a group. Of two messages from one rank that match a receive,
// it takes the earlier; of two receives that match a message, the earlier takes it.
type Channel struct {
	endpoint   *Endpoint
	channel    *match.Channel
	rank, size int
	lane       int
	circle     *circle // nil unless Share can use notices
}

var nullStatus = Status{Source: ProcNull, Tag: AnyTag}

// plain reports whether an operation names a member and a tag, and can go to the machine without a closer look.
func (c *Channel) plain(datatype, rank, tag int) bool {
	return uint(rank) < uint(c.size) && uint(tag) <= MaxTag && elem.Datatype(datatype).Valid() && !c.endpoint.closed
}

// screen returns the finished operation for arguments that the machine must not see, or nil.
func (c *Channel) screen(datatype, rank, tag int, receiving bool) *match.Op {
	var err error
	switch {
	case c.endpoint.closed:
		err = ErrClosed
	case !elem.Datatype(datatype).Valid():
		err = fmt.Errorf("an element has %d bytes, and must have from 1 to %d", datatype, elem.MaxSize)
	case uint(rank) >= uint(c.size) && rank != ProcNull && (rank != AnySource || !receiving):
		err = fmt.Errorf("there is no rank %d: the ranks are 0 to %d", rank, c.size-1)
	case uint(tag) > MaxTag && (tag != AnyTag || !receiving):
		err = fmt.Errorf("tag %d is not from 0 to %d", tag, MaxTag)
	case rank != ProcNull:
		return nil
	}
	return c.endpoint.machine.FinishedOp(nullStatus, err)
}

// creditPatience is how long a caller that is going to wait anyway polls for credit, before it sends an envelope.
// With a narrow window that makes one round trip for each message instead of several.
const creditPatience = 50 * time.Microsecond

// startSend returns nil if the send is over already.
func (c *Channel) startSend(buf Buffer, dst, tag int, mode Mode, patience time.Duration) *match.Op {
	if !c.plain(buf.Elem, dst, tag) {
		return c.screen(buf.Elem, dst, tag, false)
	}
	if mode == Standard {
		if op, sent := c.channel.TrySendEager(buf, dst, tag); sent {
			return op
		}
	}
	e := c.endpoint
	e.pollOnce() // credit may have come
	if mode == Standard && patience > 0 && c.channel.FitsNextGrant(buf, dst) {
		for start := time.Now(); time.Since(start) < patience && !e.closed; e.pollOnce() {
			if op, sent := c.channel.TrySendEager(buf, dst, tag); sent {
				return op
			}
			e.missed()
		}
	}
	return c.channel.Send(buf, dst, tag, bool(mode))
}

func (c *Channel) startRecv(buf Buffer, allocate func(int) []byte, src, tag int) *match.Op {
	if !c.plain(buf.Elem, src, tag) {
		if op := c.screen(buf.Elem, src, tag, true); op != nil {
			return op
		}
	}
	return c.channel.Recv(buf, allocate, src, tag)
}

// Send sends a message. If it returns the error of ctx, it had no effect. A message that a receive has matched
// by then is sent all the same, unless the peer stalls: see ErrCut. The buffer is not touched after Send returns.
func (c *Channel) Send(ctx context.Context, buf Buffer, dst, tag int, mode Mode) error {
	err := ctx.Err()
	if err != nil {
		return err
	}
	e := c.endpoint
	e.lock()
	var op *match.Op
	sent := false
	if mode == Standard && c.plain(buf.Elem, dst, tag) {
		op, sent = c.channel.TrySendEager(buf, dst, tag)
	}
	if !sent {
		op = c.startSend(buf, dst, tag, mode, creditPatience)
	}
	if op != nil {
		_, err = e.complete(ctx, op)
	}
	e.unlock()
	return err
}

// Isend starts a send. The buffer is the endpoint's until the request has finished.
func (c *Channel) Isend(buf Buffer, dst, tag int, mode Mode) Request {
	e := c.endpoint
	e.lock()
	op := c.startSend(buf, dst, tag, mode, 0)
	if op == nil {
		op = e.machine.FinishedOp(c.channel.SendStatus(buf, tag), nil)
	}
	r := e.request(op)
	if c.checksRaces(dst) {
		e.races.addIsend(op, buf)
	}
	if e.mesh != nil && e.mesh.Dirty() && e.inBurst() {
		e.mu.Unlock()
	} else {
		e.unlock()
	}
	return r
}

// Recv receives a message. An ended ctx means what it does to Send.
func (c *Channel) Recv(ctx context.Context, buf Buffer, src, tag int) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	e := c.endpoint
	e.lock()
	var status Status
	var err error
	if !c.recvNow(buf, src, tag, &status) {
		status, err = e.complete(ctx, c.startRecv(buf, nil, src, tag))
	}
	e.unlock()
	return status, err
}

// RecvNew is Recv into the memory that allocate returns for the message's size. It must not call the endpoint.
func (c *Channel) RecvNew(ctx context.Context, datatype int, allocate func(size int) []byte, src, tag int) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	e := c.endpoint
	e.lock()
	defer e.unlock()
	return e.complete(ctx, c.startRecv(Buffer{Elem: datatype}, allocate, src, tag))
}

// Irecv starts a receive. The buffer is the endpoint's until the request has finished.
func (c *Channel) Irecv(buf Buffer, src, tag int) Request {
	e := c.endpoint
	target := buf
	if c.checksRaces(src) {
		buf.Bytes = make([]byte, len(buf.Bytes))
	}
	e.lock()
	var status Status
	var r Request
	if c.plain(buf.Elem, src, tag) && c.recvReady(buf, src, tag, &status) {
		r = e.request(e.machine.FinishedOp(status, nil))
	} else {
		r = e.request(c.startRecv(buf, nil, src, tag))
		if e.machine.HasBacklog() {
			e.pollOnce() // a wildcard's questions to stalled senders
		}
	}
	if c.checksRaces(src) {
		e.races.addIrecv(r.op, target, buf.Bytes)
	}
	e.unlock()
	return r
}

// Sendrecv is a Send and a Recv at once. If the send fails, the receive is withdrawn.
// With the error of ctx nothing was received, though the message may have been sent.
func (c *Channel) Sendrecv(ctx context.Context, send Buffer, dst, sendTag int, recv Buffer, src, recvTag int) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	e := c.endpoint
	e.lock()
	defer e.unlock()
	if !c.plain(recv.Elem, src, recvTag) {
		// A call that is refused must send nothing.
		if op := c.screen(recv.Elem, src, recvTag, true); op != nil {
			if status, err := e.collect(e.request(op)); err != nil {
				return status, err
			}
		}
	}
	// The send goes first since the peer is waiting; nothing is read from it until the receive is posted.
	sending := c.startSend(send, dst, sendTag, Standard, 0)
	if sending != nil && sending.Err != nil {
		return e.collect(e.request(sending))
	}
	if sending == nil {
		var status Status
		if c.recvNow(recv, src, recvTag, &status) {
			return status, nil
		}
	}
	receiving := c.startRecv(recv, nil, src, recvTag)
	if sending != nil {
		if _, err := e.complete(ctx, sending); err != nil {
			return e.abandonReceive(ctx, e.request(receiving), err)
		}
	}
	return e.complete(ctx, receiving)
}

// abandonReceive ends the receive of a Sendrecv whose send has failed. A caller that gets the error of ctx
// does not look at the buffer, so that error is not given once a message has been taken.
func (e *Endpoint) abandonReceive(ctx context.Context, receiving Request, sendErr error) (Status, error) {
	status, err := e.giveUp(receiving, sendErr)
	switch {
	case ctx.Err() == nil || !errors.Is(sendErr, ctx.Err()):
		return status, sendErr
	case err == nil:
		return status, fmt.Errorf("%w: Sendrecv has received its message, but withdrew its own (%s)", ErrCut, sendErr.Error())
	default:
		return status, err
	}
}

// Probe waits until a receive with the same arguments would find a message, and describes that message.
func (c *Channel) Probe(ctx context.Context, datatype, src, tag int) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	e := c.endpoint
	e.lock()
	defer e.unlock()
	op := c.screen(datatype, src, tag, true)
	if op == nil {
		op = c.channel.Probe(datatype, src, tag)
	}
	return e.complete(ctx, op)
}

// Iprobe is Probe without the wait. Repeated, it finds every message that has been sent.
func (c *Channel) Iprobe(datatype, src, tag int) (Status, bool, error) {
	e := c.endpoint
	e.lock()
	defer e.unlock()
	if op := c.screen(datatype, src, tag, true); op != nil {
		status, err := e.collect(e.request(op))
		return status, err == nil, err
	}
	moved := e.pollOnce()
	status, found, err := c.channel.Iprobe(datatype, src, tag)
	if found || err != nil {
		showMessage(c.lane)
	}
	if !found && !moved {
		e.missed()
	}
	return status, found, err
}

// Reject returns a request that has failed with err, for a caller whose own checks refuse to start one.
func (c *Channel) Reject(err error) Request {
	e := c.endpoint
	e.lock()
	defer e.unlock()
	return e.request(e.machine.FinishedOp(nullStatus, err))
}

// Close ends this rank's part in the channel: its operations fail with ErrClosed, and what is sent to it is dropped.
func (c *Channel) Close() {
	c.endpoint.lock()
	defer c.endpoint.unlock()
	if !c.endpoint.closed {
		c.channel.Close()
		c.endpoint.races.releaseFinished()
	}
}
