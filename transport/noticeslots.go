package transport

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// noSlot is the slot of a group that has no notices.
const noSlot = shmlink.NoticeGroups

// noticeSlots lends a rank's places for notices to its groups. Slot 0 is the world's.
type noticeSlots struct {
	highest uint32 // the slots above it have never been used, and take no memory
	free    []uint32
	closing []closingSlot
}

// closingSlot belongs to a group that this rank has closed, and holds posts that a slower member may have yet to read.
type closingSlot struct {
	slot    uint32
	readers *circle
}

// claimSlot returns a slot that is ready for a new group, or noSlot.
func (e *Endpoint) claimSlot(id match.GroupID) uint32 {
	if e.closed {
		return noSlot
	}
	slot := e.world.slots.take(e.world.group)
	if slot != noSlot {
		e.node.Notices(e.rank, slot, id).Open()
	}
	return slot
}

func (s *noticeSlots) take(world *match.Group) uint32 {
	if last := len(s.free) - 1; last >= 0 {
		slot := s.free[last]
		s.free = s.free[:last]
		return slot
	}
	for i, closing := range slices.Backward(s.closing) {
		if closing.readers.allClosed(world) {
			s.closing = slices.Delete(s.closing, i, i+1)
			return closing.slot
		}
	}
	if s.highest+1 == noSlot {
		return noSlot
	}
	s.highest++
	return s.highest
}

// releaseSlot tells the other members that this rank reads their notices no more, and gives back its own slot.
func (g *Group) releaseSlot() {
	e := g.endpoint
	if g.slot == noSlot || g == e.world || e.closed {
		return
	}
	e.node.Notices(e.rank, g.slot, g.group.ID()).Close()
	slots := e.world.slots
	if g.circle != nil {
		slots.closing = append(slots.closing, closingSlot{g.slot, g.circle})
	} else {
		slots.free = append(slots.free, g.slot)
	}
	g.slot = noSlot
}

// allClosed reports whether every member has closed the group or died.
func (c *circle) allClosed(world *match.Group) bool {
	for rank, notices := range c.notices {
		if !notices.Closed() && !world.HasFailed(c.peers[rank]) {
			return false
		}
	}
	return true
}
