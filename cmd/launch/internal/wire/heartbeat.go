package wire

import (
	"context"
	"io"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

// maxMissedHeartbeats is the number of heartbeat intervals in a timeout.
const maxMissedHeartbeats = 10

// activityReader records that bytes have arrived. Any byte counts as a sign of life, because a whole frame can take
// longer than the timeout on a slow network.
type activityReader struct {
	io.Reader
	received    atomic.Bool // bytes have arrived since AwaitSilence last checked
	peerStopped atomic.Bool
}

func (r *activityReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.received.Store(true)
	return n, err
}

// SendHeartbeats sends heartbeats until ctx ends, often enough for a peer that has the given timeout.
func (c *Conn) SendHeartbeats(ctx context.Context, timeout time.Duration) {
	for backoff.Pause(ctx, timeout/maxMissedHeartbeats) {
		c.Send(Frame{Kind: Heartbeat})
	}
}

// AwaitSilence returns true once nothing has arrived for the timeout, or false when ctx ends. It counts intervals
// instead of reading the clock, so time during which this process was stopped does not count against the peer.
func (c *Conn) AwaitSilence(ctx context.Context, timeout time.Duration) bool {
	for missed := 0; missed < maxMissedHeartbeats; missed++ {
		if !backoff.Pause(ctx, timeout/maxMissedHeartbeats) {
			return false
		}
		received := c.activity.received.Swap(false)
		if received || c.activity.peerStopped.Load() {
			missed = -1
		}
	}
	return true
}

// SetPeerStopped records whether the peer has announced that it is stopped, as by Ctrl-Z. AwaitSilence does not time
// out while the peer is stopped.
func (c *Conn) SetPeerStopped(stopped bool) { c.activity.peerStopped.Store(stopped) }
