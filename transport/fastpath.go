package transport

import "github.com/onecopy-hpc/onecopy/internal/backoff"

// Most receives are for the very next frame from a local peer, while no other receive is posted, and no message of that peer is queued.
// The fast path copies that frame straight from the ring, with no operation and no queue.
// A probe reports that frame and leaves it there, so that the receive which follows can take the fast path too.
// Any other frame stays in the ring for the progress engine. The caller of each function here holds the engine's lock.

// recvFastPath reports whether it has done a blocking receive. It spins for the frame, or yields if the sender may need this CPU.
func (c *Channel) recvFastPath(buf Buffer, src, tag int, status *Status) bool {
	if uint(tag) > MaxTag && tag != AnyTag || !c.engine.BeginFastPath() {
		return false
	}
	spin := !c.engine.SharesCPU()
	if src == AnySource {
		src = c.chooseSource(spin)
	} else if !spin && uint(src) < uint(c.size) {
		c.yieldToSender(src)
	}
	return uint(src) < uint(c.size) && c.recvFromRing(buf, src, tag, spin, status)
}

// maxFastPathYields bounds for how long a receive on a shared CPU neglects the rank's other traffic.
const maxFastPathYields = 3

// yieldToSender lets a local sender run while its ring is empty. A poll would move the frames of all other senders to the
// unexpected queue meanwhile, and their receives would then miss the fast path. It releases the lock while it yields.
func (c *Channel) yieldToSender(src int) {
	for range maxFastPathYields {
		peer, ok := c.channel.CanBypassQueue(src)
		if !ok || !c.engine.Node.Serves(peer) || c.engine.Node.HasFrame(peer) || c.engine.Machine.HasDeferredFetches() {
			return
		}
		c.engine.Pause(backoff.Yield)
	}
}

// chooseSource returns a member whose ring has a frame, or else AnySource.
// It chooses none in a job of several nodes, where that would favour local senders over the others.
func (c *Channel) chooseSource(spin bool) int {
	if len(c.engine.Links.Networks) > 0 || !c.channel.CanChooseSource() {
		return AnySource
	}
	peer, found := c.engine.Node.NextSender(spin)
	if !found {
		return AnySource
	}
	if rank, member := c.channel.Group().RankOf(int32(peer)); member {
		return rank
	}
	return AnySource
}

// probeFastPath reports whether it has found a message at the front of a ring. The arguments are valid.
func (c *Channel) probeFastPath(datatype, src, tag int, spin bool, status *Status) bool {
	if !c.engine.BeginFastPath() {
		return false
	}
	anySource := src == AnySource
	if anySource {
		src = c.chooseSource(spin)
	}
	if src == AnySource {
		return false
	}
	node := c.engine.Node
	peer, ok := c.channel.CanBypassQueue(src)
	if !ok || !node.Serves(peer) {
		return false
	}
	frame := node.PeekHeader(peer, spin)
	if anySource {
		// While the rest of a message is on its way, another sender's could pass it, and go to the receive that follows.
		frame, _ = node.Peek(peer, false)
	}
	found := frame != nil && c.channel.TryProbeDirect(datatype, src, tag, frame, status)
	if found {
		node.NoteProbed(peer)
		raceAcquireMessage(c.lane)
	}
	return found
}

// irecvFastPath reports whether it has done a receive without waiting.
// It first completes the earlier receives from the same peer, so that a stream of Irecvs gets back onto the fast path.
func (c *Channel) irecvFastPath(buf Buffer, src, tag int, status *Status) bool {
	node, peer := c.engine.Node, c.channel.Peer(src)
	if !node.Serves(peer) || !node.HasFrame(peer) {
		return false
	}
	// Messages that come in another order stay in the ring, since their receives may be about to be posted.
	if c.engine.Machine.Expects(peer) && !c.channel.IsInOrder(peer, node.PeekHeader(peer, false)) {
		return false
	}
	return node.DeliverExpected(peer) && c.recvFromRing(buf, src, tag, false, status)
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
