package comm

import (
	"context"
	"runtime"

	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/transport"
)

// SetSegmentSize lets short data take the paths of long ones. All ranks give the same size.
func (c *Comm) SetSegmentSize(bytes int) { c.collectives.SetSegmentSize(bytes) }

// DropScratch makes the next collectives allocate their scratch anew.
func DropScratch() {
	coll.DropIdleScratch()
	runtime.GC() // a pool is emptied by two collections
	runtime.GC()
}

// LeadShrinkPartly plays rank 0 of a communicator's first Shrink, and stops after so many proposals and commits.
func (c *Comm) LeadShrinkPartly(ctx context.Context, sends int) error {
	channel, followers := c.group.Channel(lane.Shrink), c.Size()-1
	list := make([]participant, c.Size())
	_, list[0].Shrunk = c.group.New()
	_, list[0].Next = c.group.New()
	for rank := 1; rank <= followers; rank++ {
		if _, err := channel.Recv(ctx, bufferOf(list[rank:rank+1]), rank, tagJoin); err != nil {
			return err
		}
	}
	for i := range sends {
		tag := tagPropose + i/followers
		if err := channel.Send(ctx, bufferOf(list), followers-i%followers, tag, transport.Synchronous); err != nil {
			return err
		}
	}
	return nil
}
