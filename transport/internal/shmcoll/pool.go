package shmcoll

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// Slot is the index of one of a rank's collective slots.
type Slot uint32

// The special slots.
const (
	WorldSlot Slot = 0
	NoSlot    Slot = shmlink.CollSlots // for a group that has none
)

// Pool lends a rank's collective slots to its groups.
type Pool struct {
	engine  *progress.Engine
	self    int
	highest Slot // the slots above it have never been used, and take no memory
	free    []Slot
	closing []closingSlot
}

// closingSlot belongs to a group that this rank has closed. It holds posts that a slower member may have yet to read.
type closingSlot struct {
	slot    Slot
	members *Group
}

// NewPool returns the pool of the rank self.
func NewPool(engine *progress.Engine, self int) *Pool { return &Pool{engine: engine, self: self} }

// Claim returns a slot that is open for a new group, or NoSlot.
func (p *Pool) Claim(group *match.Group) Slot {
	if p.engine.IsShutDown() {
		return NoSlot
	}
	slot := p.take()
	if slot != NoSlot {
		p.engine.Node.CollSlot(p.self, uint32(slot), group.ID()).Open()
	}
	return slot
}

func (p *Pool) take() Slot {
	if last := len(p.free) - 1; last >= 0 {
		slot := p.free[last]
		p.free = p.free[:last]
		return slot
	}
	for i, closing := range slices.Backward(p.closing) {
		if closing.members.allClosed() {
			p.closing = slices.Delete(p.closing, i, i+1)
			return closing.slot
		}
	}
	if p.highest+1 == NoSlot {
		return NoSlot
	}
	p.highest++
	return p.highest
}

// Connect returns the slots of a group that has its members, given the slot of each. It returns nil if the group is too large,
// spans nodes, or has a member without a slot. All members come to the same result.
func (p *Pool) Connect(group *match.Group, slotOf func(rank int) Slot) *Group {
	if group.Size() > lane.MaxSlotMembers || p.engine.IsShutDown() {
		return nil
	}
	g := &Group{engine: p.engine, channel: group.Channel(lane.Collectives), rank: group.Rank()}
	for rank := range group.Size() {
		member := group.Member(rank)
		if !p.engine.Node.Serves(int(member.Peer)) || slotOf(rank) >= NoSlot {
			return nil
		}
		g.slots = append(g.slots, p.engine.Node.CollSlot(int(member.Peer), uint32(slotOf(rank)), member.ID))
		g.peers = append(g.peers, int(member.Peer))
	}
	return g
}

// Release gives back a group's slot, and tells the other members that this rank reads their slots no more.
// Members is what Connect has returned, or nil. The slot is used again once they have all released theirs.
func (p *Pool) Release(group *match.Group, slot Slot, members *Group) {
	if slot == NoSlot || slot == WorldSlot || p.engine.IsShutDown() {
		return
	}
	p.engine.Node.CollSlot(p.self, uint32(slot), group.ID()).Close()
	if members != nil {
		p.closing = append(p.closing, closingSlot{slot, members})
	} else {
		p.free = append(p.free, slot)
	}
}

// allClosed reports whether every member has released its slot or died.
func (g *Group) allClosed() bool {
	for rank, slot := range g.slots {
		if !slot.Closed() && !g.engine.Machine.World().HasFailed(g.peers[rank]) {
			return false
		}
	}
	return true
}
