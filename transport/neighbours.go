package transport

import (
	"cmp"
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// ExchangeSubarrays holds the lock from its first send to its first wait. So two short messages for one rank on another node
// share a system call, and no poll moves a neighbour's message to the unexpected queue before its receive is posted.
func (g *groupInternals) ExchangeSubarrays(ctx context.Context, c *Channel, array Buffer, ranks [2]int, send, recv *[2]strided.Layout,
	tag int) (statuses [2]Status, errs [2]error, ctxErr error) {
	c.engine.Lock()
	defer c.engine.Unlock()
	var sends, receives [2]*match.Op
	fast := true // nothing is left for a poll to do, so a receive may spin on its ring
	for i, rank := range ranks {
		if rank != ProcNull {
			sends[i] = c.startSubarraySend(array, &send[i], rank, tag, false)
			fast = fast && (sends[i] == nil || sends[i].Finished != 0) && c.engine.Node.Serves(c.channel.Peer(rank))
		}
	}
	// A rank that is the neighbour on both sides sends first what belongs on this rank's second side.
	for i, rank := range slices.Backward(ranks[:]) {
		if rank == ProcNull {
			continue
		}
		fast = fast && recv[i].Size() <= maxFastSubarray && c.recvSubarrayFastPath(array, &recv[i], rank, AnyTag, &statuses[i])
		if !fast {
			receives[i] = c.startSubarrayRecv(array, &recv[i], rank, AnyTag)
		}
	}
	await := func(op *match.Op) (Status, error) {
		r := c.endpoint.request(op)
		if err := c.endpoint.await(ctx, r); err != nil {
			ctxErr = err
			c.channel.Close() // this finishes all four operations
		}
		return c.endpoint.takeOutcome(r)
	}
	for i, op := range slices.Backward(receives[:]) {
		if op != nil {
			statuses[i], errs[i] = await(op)
		}
	}
	for i, op := range sends {
		if op != nil {
			_, err := await(op)
			errs[i] = cmp.Or(err, errs[i])
		}
	}
	return statuses, errs, ctxErr
}
