package match

import "sync/atomic"

// Lanes is the number of channels in a group.
const Lanes = 16

// GroupID is one rank's number for a group, like an MPI context id. Each member chooses its own before it tells the
// others. So a frame with an id that the machine does not know is for a group that the machine has closed.
type GroupID uint32

// WorldID names the group of all peers, on every rank.
const WorldID GroupID = 0

// groupIDs is the number of ids. It keeps every channel's number within a positive int32.
const groupIDs = 1 << 31 / Lanes

// next returns the following id. An id is reused only after 134 million other groups.
func (id GroupID) next() GroupID { return (id + 1) % groupIDs }

// Member is one rank of a group.
type Member struct {
	Peer int32
	ID   GroupID // that peer's id for the group
}

// Group is an ordered set of peers with channels of its own: the machine's side of a communicator.
type Group struct {
	machine    *Machine
	id         GroupID
	size, rank int
	members    []Member      // nil in the world
	ranks      map[int32]int // by peer; made on first use
	channels   [Lanes]*Channel
	failed     atomic.Pointer[failedMembers] // nil until a member fails
	retired    bool
	keptOpen   []*Channel // the channels that Retire left out
}

// Channel is a matching context: a message matches only the receives of its own channel.
//
// Lane 0 carries the program's messages. When a peer closes its side, only the operations marked by FailOnPeerClose
// fail, because a program may leave a receive posted and cancel it later. The other lanes carry the library's
// protocols, and there every operation that needs the peer fails.
type Channel struct {
	machine *Machine
	group   *Group
	lane    uint32
	closed  bool
	name    Namer // nil for a program's own messages

	unfinished chain[Op]      // all unfinished operations, in the order in which they were started
	posted     queue[Op]      // the posted receives
	unexpected queue[message] // the unexpected queue
	probes

	unreported    []failureEvent      // the failures that no wildcard has reported yet
	watching      map[int32]remoteEnd // the peers to which this rank has sent Watch
	watchingAll   bool                // every member has been sent Watch
	anyPeerClosed bool                // some peer has sent Closed
	watchers      []channelAtPeer     // the peers that have sent Watch to this rank
}

type channelAtPeer struct {
	peer    *peer
	channel uint32
}

// World returns the group of all peers.
func (m *Machine) World() *Group { return m.groups[WorldID] }

// NewGroup returns a group without members. Until Connect it can only queue the messages that arrive for it.
func (m *Machine) NewGroup() *Group {
	for m.groups[m.lastGroup] != nil {
		m.lastGroup = m.lastGroup.next()
	}
	g := &Group{machine: m, id: m.lastGroup}
	m.groups[g.id] = g
	m.lastGroup = m.lastGroup.next()
	return g
}

// Connect sets the group's members, which include this rank. The group keeps the slice.
func (g *Group) Connect(members []Member) {
	g.members, g.size = members, len(members)
	for rank, member := range members {
		if member.Peer == g.machine.self {
			g.rank = rank
		}
	}
	for _, peer := range g.machine.failed {
		g.recordFailure(peer)
	}
	for _, c := range g.channels {
		if c != nil {
			c.queueEarlierFailures()
		}
	}
}

// ID returns this rank's id for the group.
func (g *Group) ID() GroupID { return g.id }

// Size returns the number of members.
func (g *Group) Size() int { return g.size }

// Rank returns this rank's number in the group.
func (g *Group) Rank() int { return g.rank }

// Member returns the member with a rank.
func (g *Group) Member(rank int) Member {
	if g.members == nil {
		return Member{Peer: int32(rank)}
	}
	return g.members[rank]
}

// RankOf returns a peer's rank, if it is a member.
func (g *Group) RankOf(peer int32) (int, bool) {
	if g.id == WorldID {
		return int(peer), true
	}
	if g.ranks == nil && g.members != nil {
		g.ranks = make(map[int32]int, g.size)
		for rank, member := range g.members {
			g.ranks[member.Peer] = rank
		}
	}
	rank, ok := g.ranks[peer]
	return rank, ok
}

// Channel returns the group's channel on a lane, and creates it on first use.
func (g *Group) Channel(lane int) *Channel {
	if g.channels[lane] == nil {
		c := &Channel{machine: g.machine, group: g, lane: uint32(lane), closed: g.machine.groups[g.id] != g}
		c.queueEarlierFailures()
		g.channels[lane] = c
	}
	return g.channels[lane]
}

// Group returns the channel's group.
func (c *Channel) Group() *Group { return c.group }

// Closed reports whether this rank has closed the channel.
func (c *Channel) Closed() bool { return c.closed }

// number returns the channel's number at a rank whose id for the group is id.
func (c *Channel) number(id GroupID) uint32 { return uint32(id)*Lanes + c.lane }

// channel returns the open channel with a number, or nil.
func (m *Machine) channel(number uint32) *Channel {
	id := GroupID(number / Lanes)
	slot := &m.recent[int(id)%len(m.recent)]
	if *slot == nil || (*slot).id != id {
		*slot = m.groups[id]
		if *slot == nil {
			return nil
		}
	}
	c := (*slot).channels[number%Lanes]
	if c == nil {
		c = (*slot).Channel(int(number % Lanes))
	}
	if c.closed {
		return nil
	}
	return c
}

// channels yields every open channel.
func (m *Machine) channels(yield func(*Channel) bool) {
	for _, g := range m.groups {
		for _, c := range g.channels {
			if c != nil && !c.closed && !yield(c) {
				return
			}
		}
	}
}

func (c *Channel) rankOf(p *peer) int {
	rank, _ := c.group.RankOf(p.id)
	return rank
}

// Peer returns the peer number of a rank of the channel's group.
func (c *Channel) Peer(rank int) int { return int(c.group.Member(rank).Peer) }
