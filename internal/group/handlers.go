package group

import (
	"context"

	"github.com/onecopy-hpc/onecopy/transport"
)

// Handlers is the transport's support for active messages. It is implemented in transport/handler.go.
//
// A handler is a function that runs with the lock of the progress engine, on whichever goroutine runs the engine: a caller
// that waits in the library, or else the background goroutine. So a request costs no switch of goroutines, and no two
// handlers of a rank run at once. A handler must not wait. Of the transport's methods it may call only HasFailed and those
// whose names start with Handler, and nothing else may call the latter.
type Handlers interface {
	// Serve receives one message after another into buf, and runs handle for each. It returns the error of a receive that fails,
	// or the status of a message for which handle reports false.
	Serve(c *transport.Channel, buf transport.Buffer, src, tag int, handle func(transport.Status) bool) (transport.Status, error)
	// RunAsHandler runs a handler on the calling goroutine.
	RunAsHandler(handler func())
	// SendBatched is Send for a message that may wait for the rank's next call or tick, so that several share a system call.
	SendBatched(ctx context.Context, c *transport.Channel, buf transport.Buffer, dst, tag int) error

	// HandlerSend is Isend with valid arguments. It returns the zero Request if the message has left at once.
	HandlerSend(c *transport.Channel, buf transport.Buffer, dst, tag int) transport.Request
	// HandlerRecv starts a receive whose outcome goes to a handler. The request is only for HandlerWithdraw.
	HandlerRecv(c *transport.Channel, buf transport.Buffer, src, tag int, handle func(transport.Status, error)) transport.Request
	// HandlerWithdraw ends a receive from HandlerRecv, unless its handler has run. The handler will not run afterwards.
	HandlerWithdraw(r transport.Request)
	// HandlerTest reports whether a send has finished, and if so discards its outcome.
	HandlerTest(r transport.Request) bool
	// HandlerEvicted is Evicted.
	HandlerEvicted() error
	// HandlerWoke says that the handler has started or woken a goroutine, which may need the CPU of the one that polls.
	HandlerWoke()
}
