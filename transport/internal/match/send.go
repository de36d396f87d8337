package match

import (
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// sender is this rank's state as the sender of messages to one peer.
type sender struct {
	limit, spent    uint64         // credit in blocks, counted from the start: spent <= limit, and neither decreases
	lastGrant       uint64         // the unspent credit just after the last Grant
	held            queue[Op]      // the sends that wait for credit, keyed by channel and tag
	sentStalled     bool           // a Stalled was sent after the last None that left no held send unlisted
	firstUnlisted   *item[Op]      // the first held send that no Stalled or None has announced, or nil
	listing         []byte         // the payload of the last None
	openOffer       uint64         // the id of the Offer that awaits a reply, or 0
	rendezvousSends map[uint64]*Op // the sends whose RTS, Offer or synchronous Eager has gone, by id
	undecided       uint64         // a bit for each word of the link's Arbiter that a send is using
}

// Send starts a send by the general path. A synchronous send (MPI_Ssend) finishes only after a receive has matched it.
func (c *Channel) Send(buf Buffer, rank, tag int, synchronous bool) *Op {
	op := c.newSend(buf, rank, tag)
	op.synchronous = synchronous
	c.startSend(op)
	return op
}

func (c *Channel) startSend(op *Op) {
	m := c.machine
	if err := c.permanentError(op); err != nil {
		m.finish(op, err)
		return
	}
	p := op.peer
	op.state = held
	p.held.add(&op.item) // every send passes through the held queue, which keeps them in order (rule 1)
	m.releaseHeld(p)
	if op.state == held {
		m.announceHeld(op)
	}
}

// announceHeld tells the receiver about a send that stays held: in a Stalled if it is the first, and otherwise by
// marking it to be listed in a later None (rule 2).
func (m *Machine) announceHeld(op *Op) {
	p := op.peer
	if !p.sentStalled {
		p.sentStalled = true
		m.sendControl(p, Frame{Kind: Stalled, Channel: uint32(op.from), Tag: op.tag})
	} else if p.firstUnlisted == nil {
		p.firstUnlisted = &op.item
	}
}

// removeHeld takes a send off the held queue.
func (s *sender) removeHeld(op *Op) {
	if s.firstUnlisted == &op.item {
		s.firstUnlisted = op.links[byOrder].next
	}
	s.held.drop(&op.item)
}

// SendStatus returns the status of a send.
func (c *Channel) SendStatus(buf Buffer, tag int) Status {
	return Status{Source: c.group.rank, Tag: tag, Count: count(len(buf.Bytes), buf.datatype())}
}

// count returns how many elements of a datatype fit in a number of bytes. It avoids the division for the usual sizes,
// which are powers of two.
func count(bytes int, datatype elem.Datatype) int {
	size := datatype.Size()
	if size&(size-1) == 0 {
		return bytes >> bits.TrailingZeros32(uint32(size))
	}
	return bytes / size
}

// newSend starts a send operation, whose key is the receiver's number for the channel, and the tag.
func (c *Channel) newSend(buf Buffer, rank, tag int) *Op {
	to := c.group.Member(rank)
	// The key of a send has the receiver's number for the channel, where that of a receive has the source.
	op := c.newOp(key{int32(c.number(to.ID)), int32(tag)}, buf)
	op.peer, op.Status = c.machine.peer(to.Peer), c.SendStatus(buf, tag)
	return op
}

// releaseHeld sends from the head of the held queue while credit lasts (rule 1). A message goes eagerly if its size
// and the credit allow, and otherwise as an RTS. Nothing is released while an Offer awaits its reply (rule 4).
func (m *Machine) releaseHeld(p *peer) {
	for p.held.head != nil && p.spent < p.limit && p.openOffer == 0 {
		op := p.held.head.owner
		p.removeHeld(op)
		if blocks := cost(len(op.buf)); op.isEagerSized() && blocks <= p.limit-p.spent {
			p.spent += blocks
			p.endRendezvous(op)
			m.sendEager(op)
		} else {
			p.spent += cost(0)
			op.state = awaitingCTS
			rts := m.startRendezvous(op, RTS)
			rts.Flags |= op.expose()
			m.sendControl(p, rts)
		}
		if p.queueHead != nil {
			return // the link is full; flushPeer releases the next send when the link has taken a frame
		}
	}
}

// sendEager sends a message with its data. The caller has spent the credit.
func (m *Machine) sendEager(op *Op) {
	if op.synchronous {
		m.sendSynchronousEager(op)
		return
	}
	op.state = sendingEager
	m.header = op.frame(Eager)
	if m.writeOrQueue(op.peer, op.buf, op) {
		m.finish(op, nil)
	}
}

// isEagerSized reports whether a send may use the eager protocol, given enough credit.
func (op *Op) isEagerSized() bool {
	return len(op.buf) <= op.peer.eagerLimit && (!op.synchronous || op.canArbitrate())
}

func (op *Op) frame(kind Kind) Frame {
	return Frame{Kind: kind, Channel: uint32(op.from), Tag: op.tag, Elem: op.elem, Size: uint64(len(op.buf)), ID: op.id}
}

// startRendezvous gives a send the id that the receiver's replies will carry, and returns its RTS or Offer.
func (m *Machine) startRendezvous(op *Op, kind Kind) Frame {
	p := op.peer
	op.id = op.order
	p.rendezvousSends[op.id] = op
	f := op.frame(kind)
	if op.isEagerSized() {
		f.Flags = flagEagerSized
	}
	return f
}

// endRendezvous drops a send's id, so that later replies about the send are ignored.
func (p *peer) endRendezvous(op *Op) {
	if op.id != 0 {
		op.unexpose()
		delete(p.rendezvousSends, op.id)
		if op.state == awaitingMatch {
			p.undecided &^= op.arbiterBit()
		}
		op.id = 0
	}
}

// onWant answers a Want. It offers the earliest held message for the first pattern that matches any, or else sends
// None (rule 3).
func (m *Machine) onWant(p *peer, patterns []byte, flags Flags) {
	for pattern := range keysOf(patterns) {
		op := p.held.firstMatchedBy(pattern)
		if op == nil {
			continue
		}
		f := m.startRendezvous(op, Offer)
		if p.held.firstMatchedBy(op.widen(byFrom)) == op {
			f.Flags |= flagFirst
		}
		p.openOffer = op.id
		m.sendControl(p, f)
		return
	}
	if flags&flagFresh != 0 {
		p.firstUnlisted = nil
	}
	m.sendNone(p)
}

// sendNone answers a Want that matched nothing, and lists the keys of the next held sends that have not been announced
// (rule 2). A run of sends with the same key is listed once.
func (m *Machine) sendNone(p *peer) {
	p.listing = p.listing[:0]
	it := p.firstUnlisted
	for it != nil && len(p.listing) < min(m.tuning.wantBatch, maxListing)*keySize {
		k := it.key
		p.listing = appendKey(p.listing, k)
		for it != nil && it.key == k {
			it = it.links[byOrder].next
		}
	}
	p.firstUnlisted, p.sentStalled = it, it != nil
	m.header = Frame{Kind: None, Size: uint64(len(p.listing))}
	if p.held.head == nil {
		m.header.Flags = flagEmpty
	} else if it != nil {
		m.header.Flags = flagUnlisted
	}
	m.writeOrQueue(p, p.listing, nil)
}

// onReply handles a CTS, FIN, Refuse or Decline. If the send has been withdrawn meanwhile the reply is ignored, since
// an Abort is already on its way to the receiver.
func (m *Machine) onReply(p *peer, f *Frame) error {
	switch op := p.rendezvousSends[f.ID]; {
	case op == nil:
	case f.Kind == Decline:
		if op.cancelling {
			m.Withdraw(op, ErrCancelled)
		}
	case f.Kind == CTS:
		if op.state == sendingData || op.state == awaitingMatch {
			return protocolError(f, "a message accepted twice")
		}
		if op.state == held {
			p.removeHeld(op)
		}
		op.unexpose()
		op.state = sendingData
		m.queueChunk(op)
	case f.Kind == FIN:
		if op.queued != nil {
			// The receiver has copied the last chunk by CMA, and the link has yet to report that. Flush first, or
			// detach would make a needless copy of the chunk.
			m.flushPeer(p)
		}
		m.endSend(op, nil)
	case op.state.awaitsReceive() && op.cancelling && f.Flags&flagMatched == 0:
		m.endSend(op, ErrCancelled)
	default:
		m.endSend(op, ErrCut)
	}
	if f.ID == p.openOffer {
		p.openOffer = 0
		m.releaseHeld(p)
	}
	return nil
}

// endSend finishes a send in any state, and removes every reference to the send and its buffer.
func (m *Machine) endSend(op *Op, err error) {
	if op.state == held {
		op.peer.removeHeld(op)
	}
	op.detach()
	op.peer.endRendezvous(op)
	m.finish(op, err)
}

// onGrant raises the credit limit. The limit is absolute, so a repeated or stale Grant does no harm.
func (m *Machine) onGrant(p *peer, limit uint64) {
	p.limit = max(p.limit, limit)
	p.lastGrant = p.limit - p.spent
	m.releaseHeld(p)
}

// onReclaim returns all unused credit to the receiver. Returned credit counts as spent (rule 5).
func (m *Machine) onReclaim(p *peer) {
	unused := p.limit - p.spent
	p.spent = p.limit
	m.sendControl(p, Frame{Kind: Return, Size: unused})
}
