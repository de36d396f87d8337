package transport

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
)

// Values that stand in for a rank or a tag.
const (
	AnySource = match.AnySource // a receive takes a message from any rank
	AnyTag    = match.AnyTag    // a receive takes a message with any tag
	ProcNull  = -3              // a send or receive succeeds at once, and moves nothing
)

// MaxTag is the largest tag. The smallest is 0.
const MaxTag = math.MaxInt32

// Buffer is the memory of a message, and in Elem the size of its elements, which must be the same at both ends.
// Package comm also puts the layout of the elements into the high bits of Elem.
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

// Channel carries messages among the members of a group. If two messages from one rank match a receive,
// the receive takes the earlier message. If two receives match a message, the earlier receive takes it.
type Channel struct {
	endpoint   *Endpoint
	engine     *progress.Engine // the endpoint's. The caller of each unexported method holds its lock
	channel    *match.Channel
	size, lane int
}

var nullStatus = Status{Source: ProcNull, Tag: AnyTag}

// isOrdinary reports whether an operation has valid arguments and no wildcard. It is the quick form of checkArguments.
func (c *Channel) isOrdinary(datatype, rank, tag int) bool {
	return uint(rank) < uint(c.size) && uint(tag) <= MaxTag && elem.Datatype(datatype).Valid() && !c.engine.IsShutDown()
}

// checkArguments returns nil if an operation is to go to the match machine. For bad arguments or ProcNull,
// it returns an operation that has finished.
func (c *Channel) checkArguments(datatype, rank, tag int, receiving bool) *match.Op {
	var err error
	switch {
	case c.engine.IsShutDown():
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
	return c.engine.Machine.FinishedOp(nullStatus, err)
}

// creditTimeout is how long a blocking send polls for credit, before it falls back on the rendezvous protocol.
// Waiting for credit costs one round trip, and a rendezvous costs more.
const creditTimeout = 50 * time.Microsecond

// startSend returns the operation of a send, or nil if the send has finished already. Blocking says that the caller is going to wait.
func (c *Channel) startSend(buf Buffer, dst, tag int, mode Mode, blocking bool) *match.Op {
	if !c.isOrdinary(buf.Elem, dst, tag) {
		return c.checkArguments(buf.Elem, dst, tag, false)
	}
	if mode == Standard {
		if op, sent := c.channel.TrySendEager(buf, dst, tag); sent {
			return op
		}
	}
	if !c.channel.HasCredit(buf, dst) {
		c.engine.PollOnce() // credit may have come
	}
	if mode == Standard && blocking && c.channel.FitsNextGrant(buf, dst) {
		var op *match.Op
		sent := c.engine.PollUntil(creditTimeout, creditTimeout, func() (sent bool) {
			op, sent = c.channel.TrySendEager(buf, dst, tag)
			return sent
		})
		if sent {
			return op
		}
	}
	return c.channel.Send(buf, dst, tag, bool(mode))
}

// startRecv returns the operation of a receive. If allocate is not nil, it supplies the buffer.
func (c *Channel) startRecv(buf Buffer, allocate func(int) []byte, src, tag int) *match.Op {
	if !c.isOrdinary(buf.Elem, src, tag) {
		if op := c.checkArguments(buf.Elem, src, tag, true); op != nil {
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
	c.engine.Lock()
	var op *match.Op
	sent := false
	// This repeats the first step of startSend, to save a call for nearly every message.
	if mode == Standard && c.isOrdinary(buf.Elem, dst, tag) {
		op, sent = c.channel.TrySendEager(buf, dst, tag)
	}
	if !sent {
		op = c.startSend(buf, dst, tag, mode, true)
	}
	if op != nil {
		_, err = c.endpoint.complete(ctx, op)
	}
	c.engine.Unlock()
	return err
}

// Isend starts a send. The buffer is the endpoint's until the request has finished.
func (c *Channel) Isend(buf Buffer, dst, tag int, mode Mode) Request {
	c.engine.Lock()
	op := c.startSend(buf, dst, tag, mode, false)
	if op == nil {
		op = c.engine.Machine.FinishedOp(c.channel.SendStatus(buf, tag), nil)
	}
	r := c.endpoint.request(op)
	if c.checksRaces(dst) {
		c.endpoint.races.addIsend(op, buf)
	}
	c.engine.UnlockAfterIsend()
	return r
}

// Recv receives a message. The end of ctx means the same as for Send.
func (c *Channel) Recv(ctx context.Context, buf Buffer, src, tag int) (status Status, err error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	c.engine.Lock()
	received := c.recvFastPath(buf, src, tag, &status)
	if !received {
		status, err = c.endpoint.complete(ctx, c.startRecv(buf, nil, src, tag))
	}
	c.engine.Unlock()
	return status, err
}

// RecvNew is Recv into the memory that allocate returns for the message's size. Allocate must not call the endpoint.
func (c *Channel) RecvNew(ctx context.Context, datatype int, allocate func(size int) []byte, src, tag int) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	c.engine.Lock()
	defer c.engine.Unlock()
	return c.endpoint.complete(ctx, c.startRecv(Buffer{Elem: datatype}, allocate, src, tag))
}

// Irecv starts a receive. The buffer is the endpoint's until the request has finished.
func (c *Channel) Irecv(buf Buffer, src, tag int) Request {
	target := buf
	if c.checksRaces(src) {
		buf.Bytes = make([]byte, len(buf.Bytes))
	}
	c.engine.Lock()
	var status Status
	var r Request
	c.engine.Machine.DeferFetches(true)
	received := c.isOrdinary(buf.Elem, src, tag) && c.irecvFastPath(buf, src, tag, &status)
	if received {
		r = c.endpoint.request(c.engine.Machine.FinishedOp(status, nil))
	} else {
		r = c.endpoint.request(c.startRecv(buf, nil, src, tag))
	}
	c.engine.Machine.DeferFetches(false)
	if !received && c.engine.Machine.HasBacklog() {
		c.engine.PollOnce() // a wildcard receive may have to ask the senders that are out of credit
	} else if c.engine.Machine.HasDeferredFetches() {
		c.engine.PollSoon()
	}
	if c.checksRaces(src) {
		c.endpoint.races.addIrecv(r.handle.Op, target, buf.Bytes)
	}
	c.engine.Unlock()
	return r
}

// Sendrecv is a Send and a Recv at once. If the send fails, the receive is withdrawn.
// With the error of ctx nothing was received, though the message may have been sent.
func (c *Channel) Sendrecv(ctx context.Context, send Buffer, dst, sendTag int, recv Buffer, src, recvTag int) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	e := c.endpoint
	c.engine.Lock()
	defer c.engine.Unlock()
	// The receive's arguments are checked first, because a call that is refused must send nothing.
	if !c.isOrdinary(recv.Elem, src, recvTag) {
		if op := c.checkArguments(recv.Elem, src, recvTag, true); op != nil {
			if status, err := e.complete(ctx, op); err != nil {
				return status, err
			}
		}
	}
	// The send starts first, since the peer is waiting for it.
	sending := c.startSend(send, dst, sendTag, Standard, false)
	if sending != nil && sending.Err != nil {
		return e.complete(ctx, sending)
	}
	var status Status
	received := sending == nil && c.recvFastPath(recv, src, recvTag, &status)
	if received {
		return status, nil
	}
	receiving := c.startRecv(recv, nil, src, recvTag)
	if sending != nil {
		if _, err := e.complete(ctx, sending); err != nil {
			return e.withdrawReceive(ctx, e.request(receiving), err)
		}
	}
	return e.complete(ctx, receiving)
}

// withdrawReceive ends the receive of a Sendrecv whose send has failed. A caller that gets the error of ctx
// does not look at the buffer, so that error is not returned once a message has been received. The caller holds the lock.
func (e *Endpoint) withdrawReceive(ctx context.Context, receiving Request, sendErr error) (Status, error) {
	status, err := e.withdraw(receiving, sendErr)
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
	c.engine.Lock()
	defer c.engine.Unlock()
	if op := c.checkArguments(datatype, src, tag, true); op != nil {
		return c.endpoint.complete(ctx, op)
	}
	var status Status
	found := c.probeFastPath(datatype, src, tag, !c.engine.SharesCPU(), &status)
	if found {
		return status, nil
	}
	return c.endpoint.complete(ctx, c.channel.Probe(datatype, src, tag))
}

// Iprobe is Probe without the wait. If it is called repeatedly, it finds every message that has been sent.
func (c *Channel) Iprobe(datatype, src, tag int) (Status, bool, error) {
	c.engine.Lock()
	defer c.engine.Unlock()
	if op := c.checkArguments(datatype, src, tag, true); op != nil {
		status, err := c.endpoint.takeOutcome(c.endpoint.request(op))
		return status, err == nil, err
	}
	var status Status
	found := c.probeFastPath(datatype, src, tag, false, &status)
	if found {
		return status, true, nil
	}
	moved := c.engine.PollAndResume()
	status, found, err := c.channel.Iprobe(datatype, src, tag)
	if found || err != nil {
		raceAcquireMessage(c.lane)
	}
	if !found && !moved {
		c.engine.YieldAfterMiss()
	}
	return status, found, err
}

// Close ends this rank's part in the channel. Its operations fail with ErrClosed, and messages to it are dropped.
func (c *Channel) Close() {
	c.engine.Lock()
	defer c.engine.Unlock()
	if !c.engine.IsShutDown() {
		c.channel.Close()
		c.endpoint.races.releaseFinished()
	}
}
