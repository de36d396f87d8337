package shmlink

import (
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Fate is what has become of a rank. It changes once.
type Fate uint32

// The fates.
const (
	Running Fate = iota
	Failed
	Left // after every rank had come to its end
)

// Fate returns what this node knows of any peer in the job.
func (n *Node) Fate(peer int) Fate { return Fate(n.fates[peer].Load()) }

// End records a peer's fate for the whole node, and wakes its ranks if that is a failure.
func (n *Node) End(peer int, fate Fate) {
	n.ended = n.ended || peer == n.peers[n.self]
	if !n.fates[peer].CompareAndSwap(uint32(Running), uint32(fate)) {
		return
	}
	n.board.endings.Add(1) // sync: endings
	if fate != Failed {
		return
	}
	// Armed or not: the dead rank may have taken the flag and never rung.
	for local, other := range n.peers {
		if n.Fate(other) == Running {
			n.ringBell(local)
		}
	}
}

// HasNews reports whether a fate has changed since the last time that it said so.
func (n *Node) HasNews() bool {
	endings := n.board.endings.Load() // sync: endings
	if endings == n.endings {
		return false
	}
	n.endings = endings
	return true
}

// Drain gives the machine all that a peer on this node wrote before it ended.
func (n *Node) Drain(m *match.Machine, peer int) {
	from := int(n.localOf[peer])
	// Reading a ring that was never used would allocate it.
	if r := n.readers[from]; (r == nil || r.consumed == 0) && n.bits[from/64].Load()&(1<<(from%64)) == 0 {
		return
	}
	if r := n.reader(from); r.ready() {
		r.drain(m, new(uint64))
	}
}

// patrolSize is how many peers one Patrol checks. Every rank patrols and any one's finding serves all,
// so a death is seen in the next round unless nearly all of the node is stopped.
const patrolSize = 4

// Patrol checks whether the next live peer, and a few more in turn, still exist.
func (n *Node) Patrol() {
	for next := (n.self + 1) % n.locals; next != n.self && !n.check(next); {
		next = (next + 1) % n.locals
	}
	for range min(patrolSize, n.locals) - 1 {
		if n.patrol = (n.patrol + 1) % n.locals; n.patrol != n.self {
			n.check(n.patrol)
		}
	}
}

func (n *Node) check(local int) (running bool) {
	peer := n.peers[local]
	if n.Fate(peer) == Running && n.bell.isGone(n.card(local).bell) {
		n.End(peer, Failed)
	}
	return n.Fate(peer) == Running
}
