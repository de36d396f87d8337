package comm

import (
	"context"
	"math/bits"
	"runtime"

	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/transport"
)

// SetSegmentSize lets short data take the paths of long ones. All ranks give the same size.
func (c *Comm) SetSegmentSize(bytes int) { c.collectives.SetSegmentSize(bytes) }

// Sent returns the messages that this rank's collectives have sent, and their bytes.
func (c *Comm) Sent() coll.Traffic { return c.collectives.Sent() }

// SlotCounts counts the exchanges with one other rank in small collectives, by the way that they took.
type SlotCounts struct {
	group.Internals
	size              int
	BySlot, ByMessage int
}

func (s *SlotCounts) SmallAllgather(tag int, datatype elem.Datatype, send, recv []byte, wait bool) uint32 {
	byMessage := s.Internals.SmallAllgather(tag, datatype, send, recv, wait)
	s.ByMessage += bits.OnesCount32(byMessage)
	s.BySlot += s.size - 1 - bits.OnesCount32(byMessage)
	return byMessage
}

// CountSlots starts to count the communicator's exchanges.
func (c *Comm) CountSlots() *SlotCounts {
	counts := &SlotCounts{Internals: c.group.Internals, size: c.Size()}
	c.group.Internals = counts
	return counts
}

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

// SendPolicy decides for a rank whether the machine counts as oversubscribed, and counts the rank's buffered sends.
type SendPolicy struct {
	group.Internals
	IsOversubscribed bool
	Buffered         int
}

func (p *SendPolicy) Oversubscribed() bool { return p.IsOversubscribed }

func (p *SendPolicy) SendBuffered(lane int, buf transport.Buffer, ranks []int, tag int, wait bool) bool {
	sent := p.Internals.SendBuffered(lane, buf, ranks, tag, wait)
	if sent {
		p.Buffered++
	}
	return sent
}

// SetSendPolicy makes the communicator's collectives follow a new SendPolicy.
func (c *Comm) SetSendPolicy(oversubscribed bool) *SendPolicy {
	policy := &SendPolicy{Internals: c.group.Internals, IsOversubscribed: oversubscribed}
	c.group.Internals = policy
	return policy
}
