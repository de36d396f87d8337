package match

// IsLarge reports whether an operation's data, if it has that much, takes several steps to move.
func (op *Op) IsLarge() bool { return len(op.buf) > op.channel.machine.tuning.eagerLimit }

// Peer returns the peer that an operation waits for, unless it is a wildcard that has matched nothing.
func (op *Op) Peer() (peer int, known bool) {
	if op.peer == nil {
		return 0, false
	}
	return int(op.peer.id), true
}

// Peer returns the peer that has a rank on the channel.
func (c *Channel) Peer(rank int) int { return int(c.group.Member(rank).Peer) }
