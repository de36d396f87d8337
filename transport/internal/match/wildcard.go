package match

// An AnySource receive on lane 0 can still be matched after every other member has closed the channel, by a message
// from another goroutine of its own rank. The machine cannot know whether such a message will come. So the receive
// fails only while the rank's process is idle, and only if the rank has never sent a message to itself.

// SetIdle tells the machine whether the rank's process has used almost no CPU for some time. While the process is
// idle, each call watches more members of the channel of a blocked wildcard, and fails the wildcard once all of them
// have closed the channel.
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
			op.wake() // a caller that waits for several operations must check them again
			m.failIfImpossible(op)
		}
	}
}

// watchMoreSenders sends Watch to the members that follow this rank, doubling their number as they turn out to have
// closed the channel. Watching all members at once would connect every waiting rank to every other.
func (c *Channel) watchMoreSenders(op *Op) {
	g := c.group
	for i := 1; i < min(2*c.closedSenders(op)+2, g.size); i++ {
		c.watch((g.rank + i) % g.size)
	}
}

// closedSenders counts the members that follow this rank, up to the first one that may still send a match for op.
func (c *Channel) closedSenders(op *Op) (count int) {
	g := c.group
	for count < g.size-1 && c.watching[g.Member((g.rank+count+1)%g.size).Peer].rulesOut(op) {
		count++
	}
	return count
}

// allSendersClosed reports whether a wildcard should fail because every other member has closed the channel.
func (c *Channel) allSendersClosed(op *Op) bool {
	m := c.machine
	return m.idle && m.peers[m.self] == nil && c.lane == 0 && c.group.size > 1 && c.closedSenders(op) == c.group.size-1
}
