package shmlink

import "github.com/onecopy-hpc/onecopy/transport/internal/failure"

// Peers returns the failure table, which lies in the segment.
func (n *Node) Peers() *failure.Table { return n.states }

// wakeAll wakes the node's ranks whatever their wake flags say, since a rank may have died between clearing a flag and ringing.
// An evicted rank is woken too, because it has to fail its calls.
func (n *Node) wakeAll() {
	for local, peer := range n.peers {
		if n.states.State(peer) != failure.Left {
			n.ringDoorbell(local)
		}
	}
}

// Drop delivers all that a local peer wrote before it ended.
func (n *Node) Drop(peer int) {
	from := int(n.localOf[peer])
	// Reading a ring that was never used would make the kernel allocate its first page.
	if r := n.readers[from]; (r == nil || r.consumed == 0) && n.senderBits[from/64].Load()&(1<<(from%64)) == 0 {
		return
	}
	if r := n.reader(from); r.ready() {
		r.drain(new(uint64))
	}
}

// checksPerTick is how many peers a Tick checks. Every rank checks, and what one finds holds for all.
// So a death is seen at the next tick, unless nearly all ranks of the node are stopped.
const checksPerTick = 4

// Tick checks that the next live peer still exists, and a few more in turn.
func (n *Node) Tick() {
	next := (n.self + 1) % n.locals
	for next != n.self && !n.checkAlive(next) {
		next = (next + 1) % n.locals
	}
	for range min(checksPerTick, n.locals) - 1 {
		n.lastChecked = (n.lastChecked + 1) % n.locals
		if n.lastChecked != n.self {
			n.checkAlive(n.lastChecked)
		}
	}
}

// checkAlive records the death of a local rank whose doorbell is gone, and reports whether the rank is alive.
func (n *Node) checkAlive(local int) bool {
	peer := n.peers[local]
	if n.states.State(peer) == failure.Alive && n.doorbell.isClosed(n.info(local).doorbell) {
		n.states.Record(peer, failure.Failed, "")
	}
	return n.states.State(peer) == failure.Alive
}

// IsRunning reports whether /proc shows a thread of a local peer at work.
func (n *Node) IsRunning(peer int) bool {
	return activityOf(int(n.info(int(n.localOf[peer])).pid)) == running
}
