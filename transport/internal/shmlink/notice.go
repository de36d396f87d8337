package shmlink

import (
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// The state of a notice is
//
//	| 28 bits: its rank's id for the group | 1 bit: closed | 27 bits: the number of the post | 8 bits: readers |
//
// The readers are those that have given up waiting for the next post. A slot serves one group after another, and the id
// keeps a member of an earlier group from taking a later one's post for its own, or from joining its readers.
const (
	readersMask = 1<<postShift - 1
	postShift   = 8
	postMask    = 1<<27 - 1
	closedBit   = 1 << 35
	groupShift  = 36
)

// Notices are one rank's two notices for one group. Posts are numbered from 1, and use the two in turn: a rank that
// makes post n+2 has seen everybody's n+1, so nobody is still reading its n.
type Notices struct {
	pair  *[2]notice
	group uint64 // in its place in a state
}

// Notices returns those in a slot of a peer on this node, for the group that the peer knows by an id.
// The slot is below NoticeGroups. A new segment has slot 0 open for the world.
func (n *Node) Notices(peer int, slot uint32, id match.GroupID) Notices {
	pairs := array[[2]notice](n.segment, n.noticesAt(int(n.localOf[peer])), NoticeGroups)
	return Notices{&pairs[slot], uint64(id) << groupShift}
}

// Open takes this rank's slot over from its last group, whose posts nobody may still need.
func (ns Notices) Open() {
	ns.pair[0].state.Store(ns.group) // sync: notice
	ns.pair[1].state.Store(ns.group)
}

// Close says that this rank will neither post nor read in the group again. Its posts stay readable.
func (ns Notices) Close() { ns.pair[0].state.Or(closedBit) } // sync: notices-closed

// Closed reports whether the rank has called Close.
func (ns Notices) Closed() bool {
	state := ns.pair[0].state.Load() // sync: notices-closed
	return state&closedBit != 0 || !ns.inGroup(state)
}

func (ns Notices) inGroup(state uint64) bool { return (state^ns.group)>>groupShift == 0 }

func (ns Notices) stateOf(number uint32) uint64 { return ns.group | uint64(number&postMask)<<postShift }

func (ns Notices) isPost(state uint64, number uint32) bool {
	return state&^(closedBit|readersMask) == ns.stateOf(number)
}

// Post publishes a message of at most MaxNotice bytes. It returns the set of readers that have given up on it.
func (ns Notices) Post(number uint32, tag int, datatype elem.Datatype, payload []byte) (gaveUp uint32) {
	n := &ns.pair[number%2]
	n.tag, n.datatype, n.length = int32(tag), datatype, uint32(len(payload))
	copy(n.payload[:], payload)
	return uint32(n.state.Swap(ns.stateOf(number)) & readersMask) // sync: notice
}

// Posted reports whether a post is there.
func (ns Notices) Posted(number uint32) bool {
	return ns.isPost(ns.pair[number%2].state.Load(), number) // sync: notice
}

// Read returns a post that is there.
func (ns Notices) Read(number uint32) (tag int, datatype elem.Datatype, payload []byte) {
	n := &ns.pair[number%2]
	return int(n.tag), n.datatype, n.payload[:min(n.length, MaxNotice)]
}

// GiveUp adds a reader to the set that Post will return, and reports false if it is too late, as the post is there.
func (ns Notices) GiveUp(number uint32, reader int) bool {
	state := &ns.pair[number%2].state
	for {
		old := state.Load() // sync: notice
		if ns.isPost(old, number) {
			return false
		}
		if !ns.inGroup(old) || state.CompareAndSwap(old, old|1<<reader) {
			return true
		}
	}
}
