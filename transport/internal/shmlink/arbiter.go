package shmlink

// The two ends of a ring decide the fate of a synchronous eager message by a compare-and-swap on one of the ring's decisions:
// the end that raises the word to the message's id wins. A sender touches the words only when it withdraws a send,
// so their cache lines normally stay with the receiver.

// Words implements match.Arbiter.
func (w *writer) Words() uint64 { return uint64(w.node.decisions) }

// Claim implements match.Arbiter.
func (w *writer) Claim(id uint64) bool { return w.node.decide(w.to, w.node.self, id) }

// Recall implements match.Arbiter. After Shutdown it leaves the message alone, so that the peer sees only this rank's end.
func (w *writer) Recall(id uint64) bool {
	return w.node.shutDown || w.node.decide(w.node.self, w.to, id)
}

// decide reports whether the caller is the first to decide on a message in a ring.
func (n *Node) decide(from, to int, id uint64) bool {
	word := &array[decision](n.segment, n.decisionsAt(from, to), n.decisions)[id%uint64(n.decisions)]
	last := word.Load()
	return last < id && word.CompareAndSwap(last, id)
}
