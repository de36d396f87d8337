package controller

import (
	"context"
	"io"
	"sync"
)

// outbox holds the frames for an agent, so that a host that has stopped reading holds up no other.
// It stays small: input has a window, and the other frames are few or answer the agent's own.
type outbox struct {
	mu      sync.Mutex
	pending []byte
	busy    bool // some bytes are not yet with the link
	wake    chan struct{}
}

func newOutbox() *outbox { return &outbox{wake: make(chan struct{}, 1)} }

func (o *outbox) Write(p []byte) (int, error) {
	o.mu.Lock()
	o.pending, o.busy = append(o.pending, p...), true
	o.mu.Unlock()
	select {
	case o.wake <- struct{}{}:
	default:
	}
	return len(p), nil
}

// deliver writes to a link until ctx ends. The link's reader learns of errors.
func (o *outbox) deliver(ctx context.Context, to io.Writer) {
	var batch []byte
	for {
		o.mu.Lock()
		batch, o.pending = o.pending, batch[:0]
		o.busy = len(batch) > 0
		o.mu.Unlock()
		if len(batch) > 0 {
			_, _ = to.Write(batch)
			continue
		}
		select {
		case <-o.wake:
		case <-ctx.Done():
			return
		}
	}
}

func (o *outbox) isBusy() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.busy
}
