package comm

import (
	"context"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Ibarrier starts a Barrier. Its request finishes once every rank has started the barrier.
//
// A nonblocking collective advances while the caller computes, and any number may be open at once. All collectives of
// a communicator run in the order in which they start, which must be the same on every rank. So a blocking one first
// waits for the open ones. The request cannot be cancelled, but Close ends it.
func (c *Comm) Ibarrier() Request {
	if err := c.checkCaller(); err != nil {
		return c.group.FailedRequest(fmt.Errorf("%v: %w", coll.Ibarrier, err))
	}
	return c.collectives.Ibarrier()
}

// Ibcast starts a Bcast, by the rules of [Comm.Ibarrier]. Until the request's outcome is taken, the root may only read
// buf, and the other ranks must leave it alone.
func Ibcast[T any](c *Comm, buf []T, root int) Request {
	datatype, err := checkCollective[T](c, coll.Ibcast)
	if err != nil {
		return c.group.FailedRequest(err)
	}
	return c.collectives.Ibcast(datatype, elem.Bytes(buf), root)
}

// Iallreduce starts an Allreduce, by the rules of [Comm.Ibarrier], and gives the same result to the last bit.
// Until the request's outcome is taken, only read send, and leave recv alone.
// The function of an operator from NewOp may run on another goroutine, and its panic becomes the request's error.
func Iallreduce[T Reducible](c *Comm, send, recv []T, op Op) Request {
	datatype, err := checkReduction[T](c, coll.Iallreduce, op)
	if err != nil {
		return c.group.FailedRequest(err)
	}
	return c.collectives.Iallreduce(datatype, elem.Bytes(send), elem.Bytes(recv), reduce.KindOf(op), byOp[T]{op}.combine)
}

// WaitSome waits for at least one of the requests. It zeroes all that have finished, returns their indices in rising
// order, also of those that have failed, and joins their errors. There are no indices if no request is active, or if ctx ends.
func WaitSome(ctx context.Context, reqs []Request) ([]int, error) {
	return transport.WaitSome(ctx, reqs)
}
