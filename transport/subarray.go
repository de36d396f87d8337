package transport

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// This file has the sends and receives of subarrays. The interface Subarrays of package internal/group documents the methods
// of groupInternals. A contiguous subarray is a plain buffer.

// maxFastSubarray is the length of the longest message that a subarray takes by the fast path, which is for one fragment of a ring.
const maxFastSubarray = 8 * size.KiB

func (g *groupInternals) SendSubarray(ctx context.Context, c *Channel, array Buffer, layout strided.Layout, dst, tag int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.engine.Lock()
	defer c.engine.Unlock()
	op := c.startSubarraySend(array, &layout, dst, tag, true)
	if op == nil {
		return nil
	}
	op.ReportAsSubarray()
	_, err := c.endpoint.complete(ctx, op)
	return err
}

func (g *groupInternals) HandlerSendSubarray(c *Channel, array Buffer, layout strided.Layout, dst, tag int) Request {
	if c.engine.IsShutDown() || layout.IsContiguous() {
		return g.HandlerSend(c, Buffer{Bytes: layout.Span(array.Bytes), Elem: array.Elem}, dst, tag)
	}
	return c.endpoint.request(c.channel.SendSubarray(array, &layout, dst, tag))
}

// startSubarraySend is startSend for a subarray.
func (c *Channel) startSubarraySend(array Buffer, layout *strided.Layout, dst, tag int, blocking bool) *match.Op {
	packed := Buffer{Bytes: layout.Span(array.Bytes)[:layout.Size()], Elem: array.Elem} // with gaps, only its length is right
	if layout.IsContiguous() || !c.isOrdinary(array.Elem, dst, tag) {
		return c.startSend(packed, dst, tag, Standard, blocking)
	}
	hasCredit := func() bool { return c.channel.HasCredit(packed, dst) }
	if !hasCredit() {
		c.engine.PollOnce() // credit may have come
	}
	if blocking && !hasCredit() && c.channel.FitsNextGrant(packed, dst) {
		c.engine.PollUntil(creditTimeout, creditTimeout, hasCredit)
	}
	return c.channel.SendSubarray(array, layout, dst, tag)
}

func (g *groupInternals) RecvSubarray(ctx context.Context, c *Channel, array Buffer, layout strided.Layout, src, tag int) (status Status, err error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	c.engine.Lock()
	defer c.engine.Unlock()
	received := c.recvSubarrayFastPath(array, &layout, src, tag, &status)
	if received {
		return status, nil
	}
	op := c.startSubarrayRecv(array, &layout, src, tag)
	op.ReportAsSubarray()
	return c.endpoint.complete(ctx, op)
}

// recvSubarrayFastPath is recvFastPath for a subarray. That holds the lock from its copy on, so one buffer serves all goroutines.
func (c *Channel) recvSubarrayFastPath(array Buffer, layout *strided.Layout, src, tag int, status *Status) bool {
	if layout.IsContiguous() {
		return c.recvFastPath(Buffer{Bytes: layout.Span(array.Bytes), Elem: array.Elem}, src, tag, status)
	}
	packed := c.endpoint.packed[:min(layout.Size(), maxFastSubarray)]
	received := c.recvFastPath(Buffer{Bytes: packed, Elem: array.Elem}, src, tag, status)
	if received {
		layout.Unpack(array.Bytes, packed[:status.Count*elem.Datatype(array.Elem).Size()], 0)
	}
	return received
}

// startSubarrayRecv is startRecv for a subarray.
func (c *Channel) startSubarrayRecv(array Buffer, layout *strided.Layout, src, tag int) *match.Op {
	if layout.IsContiguous() {
		return c.startRecv(Buffer{Bytes: layout.Span(array.Bytes), Elem: array.Elem}, nil, src, tag)
	}
	if op := c.checkArguments(array.Elem, src, tag, true); op != nil {
		return op
	}
	return c.channel.RecvSubarray(array, layout, src, tag)
}
