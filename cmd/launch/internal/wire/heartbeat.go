package wire

import (
	"context"
	"io"
	"sync/atomic"
	"time"
)

// beats is how many heartbeats in a row must be missed.
const beats = 10

// ear notes that bytes have arrived. Whole frames would not do: a large one is slow on a slow link.
type ear struct {
	io.Reader
	heard, excused atomic.Bool
}

func (e *ear) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	e.heard.Store(true)
	return n, err
}

// Beat sends heartbeats until ctx ends, for a peer that bears so much silence.
func (c *Conn) Beat(ctx context.Context, silence time.Duration) {
	for pause(ctx, silence/beats) {
		c.Send(Frame{Kind: Heartbeat})
	}
}

// AwaitSilence returns true once nothing has arrived for so long, or false when ctx ends. It counts pauses and
// reads no clock, so the time for which this process was itself stopped is not held against the peer.
func (c *Conn) AwaitSilence(ctx context.Context, silence time.Duration) bool {
	for missed := 0; missed < beats; missed++ {
		if !pause(ctx, silence/beats) {
			return false
		}
		if c.ear.heard.Swap(false) || c.ear.excused.Load() {
			missed = -1
		}
	}
	return true
}

// Excuse says whether the peer has announced its silence.
func (c *Conn) Excuse(excused bool) { c.ear.excused.Store(excused) }

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
