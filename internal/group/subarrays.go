package group

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Subarrays sends and receives the part of an array that a layout describes. It is implemented in transport/subarray.go.
// Each method is the one of transport.Channel or Handlers that has its name without Subarray. A layout is passed by value,
// since a pointer would move it to the heap.
type Subarrays interface {
	SendSubarray(ctx context.Context, c *transport.Channel, array transport.Buffer, layout strided.Layout, dst, tag int) error
	RecvSubarray(ctx context.Context, c *transport.Channel, array transport.Buffer, layout strided.Layout, src, tag int) (transport.Status, error)
	HandlerSendSubarray(c *transport.Channel, array transport.Buffer, layout strided.Layout, dst, tag int) transport.Request

	// ExchangeSubarrays has no namesake, and is in transport/neighbours.go. It sends send[i] to ranks[i], and receives a message with
	// any tag from that rank into recv[i]. A rank may be ProcNull. If one rank is on both sides, its send[0] arrives in recv[1].
	// For each side, the call returns the status of the receive, and the error of the send or else of the receive.
	// It always finishes all four operations, and closes the channel for that if ctx ends.
	ExchangeSubarrays(ctx context.Context, c *transport.Channel, array transport.Buffer, ranks [2]int, send, recv *[2]strided.Layout,
		tag int) (statuses [2]transport.Status, errs [2]error, ctxErr error)
}
