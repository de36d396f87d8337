package shmlink

import (
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// The state of a collPost is
//
//	| 28 bits: its rank's id for the group | 1 bit: closed | 3 bits: the number of the post | 32 bits: gave up |
//
// The last bits are the set of members that have given up waiting for the next post. A slot serves one group after another.
// The id keeps a member of an earlier group from taking a later group's post for its own, or from joining that set.
const (
	gaveUpMask = 1<<postShift - 1
	postShift  = 32
	postMask   = 1<<3 - 1
	closedBit  = 1 << 35
	groupShift = 36
)

// CollSlot is where one rank posts its data for the small collectives of one group. Package shmcoll has the algorithm.
//
// A slot is double-buffered. Posts are numbered from 1, and use the two buffers in turn. A rank that makes post n+2
// has seen every member's post n+1, so no member is still reading its post n. That is also why three bits of the number suffice.
type CollSlot struct {
	posts *[2]collPost
	group uint64 // the id, shifted to its place in a state
}

// CollSlot returns a slot of a local peer, for the group that the peer knows by an id.
// The index is below CollSlots. In a new segment, slot 0 is open for the world.
func (n *Node) CollSlot(peer int, index uint32, id match.GroupID) CollSlot {
	slots := array[[2]collPost](n.segment, n.collSlotsAt(int(n.localOf[peer])), CollSlots)
	return CollSlot{&slots[index], uint64(id) << groupShift}
}

// Open takes this rank's slot over from its last group, whose posts no member may still need.
func (s CollSlot) Open() {
	s.posts[0].state.Store(s.group) // sync: coll-post
	s.posts[1].state.Store(s.group)
}

// Close says that this rank will neither post nor read in the group again. Its posts stay readable.
func (s CollSlot) Close() { s.posts[0].state.Or(closedBit) } // sync: coll-closed

// Closed reports whether the slot's rank has called Close.
func (s CollSlot) Closed() bool {
	state := s.posts[0].state.Load() // sync: coll-closed
	return state&closedBit != 0 || !s.inGroup(state)
}

func (s CollSlot) inGroup(state uint64) bool { return (state^s.group)>>groupShift == 0 }

func (s CollSlot) stateOf(number uint32) uint64 { return s.group | uint64(number&postMask)<<postShift }

func (s CollSlot) isPost(state uint64, number uint32) bool {
	return state&^(closedBit|gaveUpMask) == s.stateOf(number)
}

// Post publishes at most lane.MaxSlotPayload bytes. It returns the set of readers that have given up waiting for them.
func (s CollSlot) Post(number uint32, tag int, datatype elem.Datatype, payload []byte) (gaveUp uint32) {
	p := &s.posts[number%2]
	p.tag = int32(tag)
	p.datatype = datatype
	p.length = uint32(len(payload))
	copy(p.payload[:], payload)
	return uint32(p.state.Swap(s.stateOf(number)) & gaveUpMask) // sync: coll-post
}

// Posted reports whether a post is there.
func (s CollSlot) Posted(number uint32) bool {
	return s.isPost(s.posts[number%2].state.Load(), number) // sync: coll-post
}

// Read returns a post that is there.
func (s CollSlot) Read(number uint32) (tag int, datatype elem.Datatype, payload []byte) {
	p := &s.posts[number%2]
	return int(p.tag), p.datatype, p.payload[:min(p.length, lane.MaxSlotPayload)]
}

// GiveUp adds a reader to the set that Post will return. It reports false if that is too late, because the post is there.
func (s CollSlot) GiveUp(number uint32, reader int) bool {
	state := &s.posts[number%2].state
	for {
		old := state.Load() // sync: coll-post
		if s.isPost(old, number) {
			return false
		}
		if !s.inGroup(old) || state.CompareAndSwap(old, old|1<<reader) {
			return true
		}
	}
}
