package comm

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/lane"
)

// Shrink returns a communicator of the ranks that are alive, in the same order. Every survivor calls it, and all
// get the same ranks even if more die meanwhile; a rank that dies at the last moment may be among them.
// It works after a collective has failed. An evicted rank is no survivor, and gets ErrEvicted.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	err := c.checkCaller()
	if err == nil {
		// A neighbour that waits for this rank in Halo.Exchange must come to Shrink too, and Pause may wait for that neighbour.
		c.group.Channel(lane.Halos).Close()
		err = c.collectives.Pause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("shrinking: %w", err)
	}
	defer c.collectives.Resume()
	// An agreement uses up its channel, so each Shrink also sets up a group for the next Shrink of the same communicator.
	shrunk, inShrunk := c.group.New()
	next, inNext := c.group.New()
	current := cmp.Or(c.shrinkGroup.Load(), c.group)
	mine := participant{Shrunk: inShrunk, Next: inNext}
	survivors, err := agree(ctx, current, channelFor("Shrink", current, lane.Shrink), mine)
	if err == nil && !slices.Contains(survivors, mine) {
		err = ErrEvicted // an earlier coordinator knew of the eviction, and the news has yet to come
	}
	if err != nil {
		shrunk.Close()
		next.Close()
		return nil, fmt.Errorf("shrinking: %w", err)
	}
	members, nextMembers := make([]group.Member, len(survivors)), make([]group.Member, len(survivors))
	for rank, survivor := range survivors {
		members[rank] = survivor.Shrunk
		nextMembers[rank] = survivor.Next
	}
	shrunk.Connect(members)
	next.Connect(nextMembers)
	if used := c.shrinkGroup.Swap(next); used != nil {
		used.Close()
	}
	return c.job.newComm(shrunk), nil
}
