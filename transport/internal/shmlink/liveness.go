package shmlink

import (
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Peers returns the table of peer states, which lies in the segment.
func (n *Node) Peers() *failure.Table { return n.states }

// wakeAll wakes the node's ranks, armed or not: a dead rank may have cleared a wake flag and never rung.
// An evicted rank is woken too, since it has to fail its calls.
func (n *Node) wakeAll() {
	for local, peer := range n.peers {
		if n.states.State(peer) != failure.Left {
			n.ringBell(local)
		}
	}
}

// StopWriting keeps this rank's frames from its peers from now on. They are to see its end,
// and not the withdrawals of its operations that follow.
func (n *Node) StopWriting() { n.ended = true }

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
	if n.states.State(peer) == failure.Alive && n.bell.isGone(n.card(local).bell) {
		n.states.Record(peer, failure.Failed, "")
	}
	return n.states.State(peer) == failure.Alive
}
