package controller

import (
	"context"
	"io"
	"sync"
)

// sendQueue buffers the frames for one agent, so that a host that has stopped reading does not block the controller.
// The queue needs no limit: Input frames have a window, and the other frames are few or answer the agent's own.
type sendQueue struct {
	mu      sync.Mutex
	pending []byte
	busy    bool // some bytes have not been written to the link yet
	wake    chan struct{}
}

func newSendQueue() *sendQueue { return &sendQueue{wake: make(chan struct{}, 1)} }

func (q *sendQueue) Write(p []byte) (int, error) {
	q.mu.Lock()
	q.pending = append(q.pending, p...)
	q.busy = true
	q.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return len(p), nil
}

// drain writes the queued bytes to a link until ctx ends. It ignores errors, because the link's reader notices a broken
// link.
func (q *sendQueue) drain(ctx context.Context, to io.Writer) {
	var batch []byte
	for {
		q.mu.Lock()
		batch, q.pending = q.pending, batch[:0]
		q.busy = len(batch) > 0
		q.mu.Unlock()
		if len(batch) > 0 {
			_, _ = to.Write(batch)
			continue
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
			return
		}
	}
}

func (q *sendQueue) isBusy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.busy
}
