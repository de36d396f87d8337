package match

import "sync/atomic"

// Lanes is the number of channels in a group.
const Lanes = 8

// GroupID is one rank's name for a group. Each member chooses its own before it tells the others,
// so a frame for an id that the machine does not know is for a group that it has closed.
type GroupID uint32

// WorldID names the group of all peers, on every rank.
const WorldID GroupID = 0

// groupIDs keeps every channel's number a positive int32.
const groupIDs = 1 << 31 / Lanes

// next comes back to an id only after all the others, which is 268 million groups later.
func (id GroupID) next() GroupID { return (id + 1) % groupIDs }

// Member is one rank of a group.
type Member struct {
	Peer int32
	ID   GroupID // what that peer calls the group
}

// Group is a numbered set of peers with channels of their own.
type Group struct {
	machine    *Machine
	id         GroupID
	size, rank int
	members    []Member      // nil in the world
	ranks      map[int32]int // by peer; made on first use
	channels   [Lanes]*Channel
	dead       atomic.Pointer[deadMembers] // nil until a member dies
	retired    bool
	kept       []*Channel
}

// Channel is a space in which messages match. On lane 0 a rank that has closed its side fails only the
// operations marked by Insist, since a program may leave a receive open and cancel it later.
// On the other lanes, which carry protocols, it fails all that need that rank.
type Channel struct {
	machine *Machine
	group   *Group
	lane    uint32
	closed  bool
	name    Namer // nil for a program's own messages

	unfinished chain[Op]
	receives   queue[Op]
	unexpected queue[message]
	probes

	unreported  []death             // deaths that no wildcard receive has told of
	watching    map[int32]remoteEnd // the peers that were asked to say when they close
	watchingAll bool
	anyLeft     bool
	watchers    []channelAtPeer // those who asked the same of this rank
}

type channelAtPeer struct {
	peer    *peer
	channel uint32
}

// World returns the group of all peers.
func (m *Machine) World() *Group { return m.groups[WorldID] }

// NewGroup returns a group that can queue messages, and is of no other use until Connect.
func (m *Machine) NewGroup() *Group {
	for m.groups[m.lastGroup] != nil {
		m.lastGroup = m.lastGroup.next()
	}
	g := &Group{machine: m, id: m.lastGroup}
	m.groups[g.id] = g
	m.lastGroup = m.lastGroup.next()
	return g
}

// Connect gives the group its members, this rank among them, and keeps the slice.
func (g *Group) Connect(members []Member) {
	g.members, g.size = members, len(members)
	for rank, member := range members {
		if member.Peer == g.machine.self {
			g.rank = rank
		}
	}
	for _, peer := range g.machine.failed {
		g.noteDeath(peer)
	}
	for _, c := range g.channels {
		if c != nil {
			c.noteEarlierDeaths()
		}
	}
}

// ID returns this rank's name for the group.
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

// Channel returns the channel on a lane.
func (g *Group) Channel(lane int) *Channel {
	if g.channels[lane] == nil {
		c := &Channel{machine: g.machine, group: g, lane: uint32(lane), closed: g.machine.groups[g.id] != g}
		c.noteEarlierDeaths()
		g.channels[lane] = c
	}
	return g.channels[lane]
}

// Group returns the channel's group.
func (c *Channel) Group() *Group { return c.group }

// Closed reports whether this rank has closed the channel.
func (c *Channel) Closed() bool { return c.closed }

// number returns what a rank that knows the group by id calls this channel.
func (c *Channel) number(id GroupID) uint32 { return uint32(id)*Lanes + c.lane }

// channel returns the open channel with a number, or nil.
func (m *Machine) channel(number uint32) *Channel {
	id := GroupID(number / Lanes)
	slot := &m.recent[int(id)%len(m.recent)]
	if *slot == nil || (*slot).id != id {
		if *slot = m.groups[id]; *slot == nil {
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
