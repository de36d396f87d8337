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
	// IsendSubarray may return the zero Request if the message has left at once.
	IsendSubarray(c *transport.Channel, array transport.Buffer, layout strided.Layout, dst, tag int) transport.Request
	IrecvSubarray(c *transport.Channel, array transport.Buffer, layout strided.Layout, src, tag int) transport.Request
	HandlerSendSubarray(c *transport.Channel, array transport.Buffer, layout strided.Layout, dst, tag int) transport.Request
}
