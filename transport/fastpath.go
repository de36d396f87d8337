package transport

// Most receives are for the very next frame from a local peer, while no other receive or unexpected message is queued.
// The fast path copies that frame straight from the ring, with no operation and no queue.
// Any other frame stays in the ring for the progress engine. The caller of each function here holds the engine's lock.

// recvFastPath reports whether it has done a blocking receive. It spins for the frame, unless the sender may need this CPU.
func (c *Channel) recvFastPath(buf Buffer, src, tag int, status *Status) bool {
	if uint(src) >= uint(c.size) || uint(tag) > MaxTag && tag != AnyTag || !c.engine.MayUseFastPath() {
		return false
	}
	return c.recvFromRing(buf, src, tag, !c.engine.SharesCPU(), status)
}

// irecvFastPath reports whether it has done a receive without waiting.
// It first completes the earlier receives from the same peer, so that a stream of Irecvs gets back onto the fast path.
func (c *Channel) irecvFastPath(buf Buffer, src, tag int, status *Status) bool {
	node, peer := c.engine.Node, c.channel.Peer(src)
	return node.Serves(peer) && node.DeliverExpected(peer) && c.recvFromRing(buf, src, tag, false, status)
}

// recvFromRing reports whether it has received the frame at the front of the sender's ring.
func (c *Channel) recvFromRing(buf Buffer, src, tag int, spin bool, status *Status) bool {
	node := c.engine.Node
	peer, ok := c.channel.CanBypassQueue(src)
	if !ok || !node.Serves(peer) {
		return false
	}
	frame, payload := node.Peek(peer, spin)
	received := frame != nil && c.channel.TryRecvDirect(buf, src, tag, frame, payload, status)
	if received {
		node.Consume(peer)
		c.engine.NotePolled()
		raceAcquireMessage(c.lane)
	}
	return received
}
