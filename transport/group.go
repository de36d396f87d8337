package transport

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Lanes is the number of channels in a group.
const Lanes = match.Lanes

// Group is a numbered set of ranks, with channels whose messages match no others.
type Group struct {
	endpoint *Endpoint
	group    *match.Group
	id       GroupID
	slot     uint32 // of its notices, or noSlot
	circle   *circle
	slots    *noticeSlots // only in the world, for all the groups of the endpoint
}

// GroupID is one rank's name for a group. Its low half names the group in frames, and the next groups have others.
// Its high half is the slot of the group's notices, which they use again.
type GroupID uint64

func (id GroupID) inFrames() match.GroupID { return match.GroupID(id) }
func (id GroupID) slot() uint32            { return uint32(id >> 32) }

// Member is one rank of a group.
type Member struct {
	Peer int32   // its rank in the world
	ID   GroupID // its name for the group
}

// NewGroup starts a group. Its members each do so, tell each other their ID, and then call Connect.
func (e *Endpoint) NewGroup() *Group {
	e.lock()
	defer e.unlock()
	group := e.machine.NewGroup()
	slot := e.claimSlot(group.ID())
	return &Group{endpoint: e, group: group, id: GroupID(slot)<<32 | GroupID(group.ID()), slot: slot}
}

func (e *Endpoint) newGroup(world *match.Group) *Group {
	return &Group{endpoint: e, group: world, slots: new(noticeSlots)}
}

// ID returns this rank's name for the group.
func (g *Group) ID() GroupID { return g.id }

// Connect gives the group its members in the order of their ranks, this one among them.
func (g *Group) Connect(members []Member) {
	named := make([]match.Member, len(members))
	for rank, member := range members {
		named[rank] = match.Member{Peer: member.Peer, ID: member.ID.inFrames()}
	}
	g.endpoint.lock()
	defer g.endpoint.unlock()
	g.group.Connect(named)
	g.circle = g.endpoint.circleOf(members)
	if g.circle == nil {
		g.releaseSlot()
	}
}

// Rank returns this rank's number in the group.
func (g *Group) Rank() int { return g.group.Rank() }

// Size returns the number of members.
func (g *Group) Size() int { return g.group.Size() }

// Peer returns a member's rank in the world.
func (g *Group) Peer(rank int) int { return int(g.group.Member(rank).Peer) }

// RankOf returns the rank in the group of a rank of the world, if it is a member.
func (g *Group) RankOf(peer int) (int, bool) {
	g.endpoint.lock()
	defer g.endpoint.unlock()
	return g.group.RankOf(int32(peer))
}

// Failed returns the members that are known to be dead, in rising order. It takes no lock. A closed group learns of no more deaths.
func (g *Group) Failed() []int {
	failed := g.group.Failed()
	if len(failed) > 0 {
		race.Acquire()
	}
	return slices.Clone(failed)
}

// HasFailed reports whether a member of the channel's group is known to be dead. It takes no lock, and allocates nothing.
func (c *Channel) HasFailed(rank int) bool { return c.channel.Group().HasFailed(rank) }

// Channel returns the channel on a lane, from 0 to Lanes-1. Lane 0 is for a program's own messages.
// The others are for protocols: there, a member that closes its side fails every operation that waits for it.
// On lane 0 it fails only those for which a caller is blocked, as a program may leave a receive open and cancel it later.
func (g *Group) Channel(lane int) *Channel {
	g.endpoint.lock()
	defer g.endpoint.unlock()
	c := &Channel{endpoint: g.endpoint, channel: g.group.Channel(lane), rank: g.group.Rank(), size: g.group.Size(), lane: lane}
	if lane == ShareLane {
		c.circle = g.circle
	}
	return c
}

// Retire says that this rank will start operations only on the channels to keep. Each of the group's others closes
// once its sends are over, so that no peer waits on it in vain. Retiring the world retires every group.
func (g *Group) Retire(keep ...*Channel) {
	kept := make([]*match.Channel, len(keep))
	for i, c := range keep {
		kept[i] = c.channel
	}
	g.endpoint.lock()
	defer g.endpoint.unlock()
	g.group.Retire(kept)
}

// Close closes all of the group's channels. It may be called again.
func (g *Group) Close() {
	g.endpoint.lock()
	defer g.endpoint.unlock()
	if !g.endpoint.closed {
		g.group.Close()
		g.releaseSlot()
		g.endpoint.races.releaseFinished()
	}
}
