package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/transport"
)

func (c *Comm) initCollectives() {
	c.channel = c.group.Channel(laneCollectives)
	c.channel.NameCalls(func(int) string { return call(max(c.running.Load(), 1) - 1).String() })
	c.layout = newLayout(c.Rank(), c.Size(), func(rank int) int { return c.job.endpoint.Node(c.group.Peer(rank)) })
}

func (c *Comm) nodeOf(rank int) int { return c.layout.nodeAt(c.layout.position(rank)) }

// barrierOn is a barrier on a channel of its own, which works whatever has become of the other collectives.
func (c *Comm) barrierOn(ctx context.Context, channel *transport.Channel) error {
	s := step{ctx: ctx, comm: c, channel: channel, tag: signature(callBarrier, 0, 0)}
	s.barrier()
	return s.broken
}

// pauseCollectives keeps collectives from starting until resumeCollectives, and breaks them if a rank is dead.
func (c *Comm) pauseCollectives() error {
	if err := c.claim(callBarrier); err != nil {
		return err
	}
	if failed := c.Failed(); len(failed) > 0 && c.failure == nil {
		c.breakCollectives(&RankFailedError{Rank: failed[0]})
	}
	return nil
}

func (c *Comm) resumeCollectives() { c.running.Store(0) }
