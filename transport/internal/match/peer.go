package match

// Peer returns the peer that an operation waits for, unless it is a wildcard that has matched nothing.
func (op *Op) Peer() (peer int, known bool) {
	if op.peer == nil {
		return 0, false
	}
	return int(op.peer.id), true
}
