package match

import (
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// The fast paths handle the common case, an eager message from a sender that has credit, in fewer steps than the
// general code in send.go, receive.go and inbound.go. Each one either does all that the general code would do, or
// reports false without having changed anything, and the caller then takes the general path.

// TrySendEager sends a message eagerly if it is small enough, the sender has credit and no earlier send is held. It
// reports whether it did. The operation is nil if the link took the whole message, and the send is then complete.
func (c *Channel) TrySendEager(buf Buffer, rank, tag int) (*Op, bool) {
	m, to := c.machine, c.group.Member(rank)
	p, blocks := m.peer(to.Peer), cost(len(buf.Bytes))
	if len(buf.Bytes) > p.eagerLimit || p.limit-p.spent < blocks || p.held.head != nil || p.openOffer != 0 ||
		c.closed || p.ended {
		return nil, false
	}
	p.spent += blocks
	// Nearly every message takes this path, so it fills the header in place and repeats the work of writeOrQueue.
	f := &m.header
	f.Kind, f.Flags, f.Channel, f.Tag, f.Elem, f.Size, f.ID = Eager, 0, c.number(to.ID), int32(tag), buf.datatype(), uint64(len(buf.Bytes)), 0
	taken, started := 0, false
	if p.queueHead == nil {
		taken, started = p.link.Write(f, buf.Bytes)
		if started && taken == len(buf.Bytes) {
			addTraffic(&m.sent, taken)
			return nil, true
		}
	}
	op := c.newSend(buf, rank, tag)
	op.state = sendingEager
	m.enqueue(p, buf.Bytes[taken:], op).started = started
	return op, true
}

// HasCredit reports whether a new send would leave at once by the best protocol for its size, so that more credit
// would not help it.
func (c *Channel) HasCredit(buf Buffer, rank int) bool {
	p, data := c.machine.peer(c.group.Member(rank).Peer), len(buf.Bytes)
	if data > p.eagerLimit {
		data = 0 // only an RTS is stored
	}
	return cost(data) <= p.limit-p.spent && p.held.head == nil
}

// FitsNextGrant reports whether a message that TrySendEager refused could be sent eagerly after the next Grant,
// assuming that the Grant leaves as much credit as the last one did.
func (c *Channel) FitsNextGrant(buf Buffer, rank int) bool {
	p := c.machine.peer(c.group.Member(rank).Peer)
	return len(buf.Bytes) <= p.eagerLimit && cost(len(buf.Bytes)) <= p.lastGrant && p.held.head == nil && !p.ended
}

// CanBypassQueue returns the peer number of a rank, and reports whether a new receive from that rank may read the link
// directly with TryRecvDirect. That is so if no posted receive could claim the next frame, no unexpected message could
// match first, and the machine has no other work.
func (c *Channel) CanBypassQueue(rank int) (peer int, ok bool) {
	m := c.machine
	p := m.peer(c.group.Member(rank).Peer)
	noneUnexpected := c.unexpected.head == nil || p.storedCount == 0
	return int(p.id), noneUnexpected && c.isOpenAndIdle() && !p.ended && p.remaining == 0 && !p.needsQuery() && !m.HasBacklog()
}

// CanChooseSource reports whether a receive or probe for AnySource may choose a rank from which a frame has come, and
// go on as one for that rank. That is so unless it has a failure to report, or a stalled sender to query.
func (c *Channel) CanChooseSource() bool {
	return c.unexpected.head == nil && c.isOpenAndIdle() && len(c.unreported) == 0 && c.machine.stalledPeers == 0
}

// isOpenAndIdle reports whether the channel is open, and has no posted receive and no message that is known to wait at its sender.
func (c *Channel) isOpenAndIdle() bool {
	return c.posted.head == nil && c.declinedCount == 0 && !c.closed
}

// isFor reports whether a frame is for the channel and matches a tag, which may be AnyTag.
func (f *Frame) isFor(c *Channel, tag int) bool {
	return f.Channel == c.number(c.group.id) && (int(f.Tag) == tag || tag == AnyTag)
}

// IsInOrder reports whether a peer's next frame, which is nil if none has come, can be delivered without passing over
// the channel's first posted receive.
func (c *Channel) IsInOrder(peer int, f *Frame) bool {
	first := c.posted.head
	if f == nil || first == nil || f.Kind != Eager {
		return f != nil
	}
	return first.from != int32(peer) || f.isFor(c, int(first.tag))
}

// TryProbeDirect is TryRecvDirect for a probe. It needs only the header, and the caller leaves the frame in the link.
func (c *Channel) TryProbeDirect(datatype, rank, tag int, f *Frame, status *Status) bool {
	wanted := elem.Datatype(datatype)
	if f.Kind != Eager && f.Kind != RTS || !f.isFor(c, tag) || f.Elem.Size() != wanted.Size() && wanted != elem.Any {
		return false
	}
	*status = Status{Source: rank, Tag: int(f.Tag), Count: count(int(f.Size), f.Elem)}
	if wanted == elem.Any {
		status.Datatype = f.Elem
	}
	return true
}

// TryRecvDirect receives the eager message in f and payload straight into buf, without an Op, and fills in status.
// CanBypassQueue must have reported true, and f must be the next frame from the rank, with all of its payload. If the
// frame does not match or does not fit, TryRecvDirect reports false and the caller passes it to Receive.
func (c *Channel) TryRecvDirect(buf Buffer, rank, tag int, f *Frame, payload []byte, status *Status) bool {
	m := c.machine
	p, blocks := m.peers[c.group.Member(rank).Peer], cost(len(payload))
	if f.Kind != Eager || !f.isFor(c, tag) || f.Elem != buf.datatype() || len(payload) > len(buf.Bytes) || blocks > p.outstanding() {
		return false
	}
	if err := m.acknowledge(p, f.ID); err != nil {
		return false
	}
	if len(payload) == 8 { // a single number is moved without a call to memmove
		*(*[8]byte)(buf.Bytes) = [8]byte(payload)
	} else if len(payload) > 0 {
		cpu.Copy(buf.Bytes, payload)
	}
	addTraffic(&m.received, len(payload))
	m.creditReceivedDirect(p, blocks)
	*status = Status{Source: rank, Tag: int(f.Tag), Count: count(len(payload), f.Elem)}
	return true
}

// tryRecvEager is the fast path of Receive, for an eager message that has arrived in one piece. It reports false
// unless the channel's first posted receive matches the message, and has a plain buffer that fits.
func (m *Machine) tryRecvEager(p *peer, f *Frame, payload []byte) bool {
	c, blocks := m.channel(f.Channel), cost(len(payload))
	if c == nil || c.posted.head == nil || blocks > p.outstanding() {
		return false
	}
	op := c.posted.head.owner
	if !op.matches(key{p.id, f.Tag}) || f.Tag < 0 || op.elem != f.Elem || len(payload) > len(op.buf) || op.allocate != nil || op.cursor != nil {
		return false
	}
	if err := m.acknowledge(p, f.ID); err != nil {
		return false
	}
	cpu.Copy(op.buf, payload)
	if op.from == AnySource {
		op.Status.Source = c.rankOf(p)
	}
	op.Status.Tag, op.Status.Count = int(f.Tag), count(len(payload), f.Elem)
	m.unpost(op)
	m.creditReceivedDirect(p, blocks)
	m.finish(op, nil)
	return true
}

// creditReceivedDirect does the credit accounting for a message that went to its receive without being stored.
func (m *Machine) creditReceivedDirect(p *peer, blocks uint64) {
	p.seen += blocks
	if left := p.granted - p.freed - blocks; p.loan == 0 && !p.stalled && left > p.window/2 && left >= blocks {
		// No Grant is due and the sender has no loan, so this is all that creditReceived would need to do.
		p.freed += blocks
		m.pool.traffic += blocks
		return
	}
	m.creditReceived(p, blocks, 0)
	m.scheduleQuery(p)
}
