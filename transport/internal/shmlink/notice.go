package shmlink

import (
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/race"
)

// Notices are one rank's two notices for one group. Posts are numbered from 1, and use the two in turn: a rank that
// makes post n+2 has seen everybody's n+1, so nobody is still reading its n.
type Notices struct{ pair *[2]notice }

// Notices returns those of a peer on this node, for the group that it knows by a number below NoticeGroups.
func (n *Node) Notices(peer int, group uint32) Notices {
	return Notices{&array[[2]notice](n.segment, n.noticesAt(int(n.localOf[peer])), NoticeGroups)[group]}
}

// Post publishes a message of at most MaxNotice bytes. It returns the set of readers that have given up on it.
func (ns Notices) Post(number uint32, tag int, datatype elem.Datatype, payload []byte) (gaveUp uint32) {
	n := &ns.pair[number%2]
	n.tag, n.datatype, n.length = int32(tag), datatype, uint32(len(payload))
	copy(n.payload[:], payload)
	race.Handover()
	return uint32(n.state.Swap(uint64(number) << numberShift)) // sync: notice
}

// Posted reports whether a post is there.
func (ns Notices) Posted(number uint32) bool {
	return uint32(ns.pair[number%2].state.Load()>>numberShift) == number // sync: notice
}

// Read returns a post that is there.
func (ns Notices) Read(number uint32) (tag int, datatype elem.Datatype, payload []byte) {
	race.Handover()
	n := &ns.pair[number%2]
	return int(n.tag), n.datatype, n.payload[:min(n.length, MaxNotice)]
}

// GiveUp adds a reader to the set that Post will return, and reports false if it is too late, as the post is there.
func (ns Notices) GiveUp(number uint32, reader int) bool {
	state := &ns.pair[number%2].state
	for {
		old := state.Load() // sync: notice
		if uint32(old>>numberShift) == number {
			return false
		}
		if state.CompareAndSwap(old, old|1<<reader) {
			return true
		}
	}
}
