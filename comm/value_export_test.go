package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// SendAsValue sends any bytes as the encoding of a value.
func (c *Comm) SendAsValue(ctx context.Context, message []byte, dst, tag int) error {
	return c.messages.Send(ctx, typedBuffer(message, elem.Value), dst, tag, transport.Standard)
}
