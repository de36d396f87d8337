package shmlink

// The two ends of a ring decide the fate of a synchronous eager message by a compare-and-swap on ringControl.decided:
// the end that raises the word to the message's id wins. A sender touches the word only when it withdraws a send,
// so the word's cache line normally stays with the receiver.

// Claim implements match.Arbiter.
func (w *writer) Claim(id uint64) bool { return w.node.reader(w.to).control.decide(id) }

// Recall implements match.Arbiter. After Shutdown it leaves the message alone, so that the peer sees only this rank's end.
func (w *writer) Recall(id uint64) bool { return w.node.shutDown || w.control.decide(id) }

// decide reports whether the caller is the first to decide on a message.
func (c *ringControl) decide(id uint64) bool {
	last := c.decided.Load()
	return last < id && c.decided.CompareAndSwap(last, id)
}
