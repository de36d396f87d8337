package match

// A wildcard on lane 0 whose other senders have all left can still get a message from another goroutine of its own rank.
// Nothing shows whether one will come. So it fails only while the rank's process is idle, and if it has never sent to itself.

// SetIdle says whether the rank's process has done next to nothing for some time. While it has, each call asks more
// members whether they have left the channel of a blocked wildcard, and fails the wildcard once all have.
func (m *Machine) SetIdle(idle bool) {
	m.idle = idle
	if !idle {
		return
	}
	for _, op := range m.pruneAwaited() {
		if op.peer != nil || op.channel.lane != 0 {
			continue
		}
		op.channel.watchMoreSenders(op)
		if op.PeerClosed() {
			op.wake() // its caller may be waiting for several
			m.failIfHopeless(op)
		}
	}
}

// watchMoreSenders watches the members after this rank, twice as many as have left in a row.
// To watch all at once would connect every rank that waits to every other.
func (c *Channel) watchMoreSenders(op *Op) {
	g := c.group
	for i := 1; i < min(2*c.sendersLeft(op)+2, g.size); i++ {
		c.watch((g.rank + i) % g.size)
	}
}

// sendersLeft counts the members after this rank, up to the first that may still send to a wildcard.
func (c *Channel) sendersLeft(op *Op) (count int) {
	g := c.group
	for count < g.size-1 && c.watching[g.Member((g.rank+count+1)%g.size).Peer].rulesOut(op) {
		count++
	}
	return count
}

// isDeserted reports whether a wildcard has no sender left, though no member has ended.
func (c *Channel) isDeserted(op *Op) bool {
	m := c.machine
	return m.idle && m.peers[m.self] == nil && c.lane == 0 && c.group.size > 1 && c.sendersLeft(op) == c.group.size-1
}
