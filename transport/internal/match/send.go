package match

import (
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// sender is this rank's state as a source of messages for one peer.
type sender struct {
	limit, spent  uint64    // credit in blocks, counted from the start: spent <= limit, and neither falls
	lastGrant     uint64    // the credit in hand just after the last grant
	held          queue[Op] // sends that wait for credit, keyed by channel and tag
	saidStalled   bool      // since the last None that left nothing unlisted
	firstUnlisted *item[Op] // the held sends from this one on have been named by no Stalled or None
	listing       []byte    // the payload of the last None
	openOffer     uint64    // the id of the offer that awaits an answer, or 0
	sends         map[uint64]*Op
}

// TrySendEager sends a message whole if that needs no waiting for credit, and reports whether it did.
// The operation is nil if the link took it all at once.
func (c *Channel) TrySendEager(buf Buffer, rank, tag int) (*Op, bool) {
	m, to := c.machine, c.group.Member(rank)
	p, blocks := m.peer(to.Peer), cost(len(buf.Bytes))
	if len(buf.Bytes) > m.tuning.eagerLimit || p.limit-p.spent < blocks || p.held.head != nil || p.openOffer != 0 ||
		c.closed || p.gone {
		return nil, false
	}
	p.spent += blocks
	// Field by field, and not through transmit: this is the path of nearly every message.
	f := &m.head
	f.Kind, f.Flags, f.Channel, f.Tag, f.Elem, f.Size, f.ID = Eager, 0, c.number(to.ID), int32(tag), buf.datatype(), uint64(len(buf.Bytes)), 0
	taken, started := 0, false
	if p.first == nil {
		if taken, started = p.link.Write(f, buf.Bytes); started && taken == len(buf.Bytes) {
			note(&m.sent, taken)
			return nil, true
		}
	}
	m.enqueue(p, buf.Bytes[taken:], nil).started = started
	op := c.openSend(buf, rank, tag)
	op.state, op.parcel, p.last.op = leaving, p.last, op
	return op, true
}

// FitsNextGrant reports whether a message that SendNow refused would go whole after the next grant, if that is like the last.
func (c *Channel) FitsNextGrant(buf Buffer, rank int) bool {
	p := c.machine.peer(c.group.Member(rank).Peer)
	return len(buf.Bytes) <= c.machine.tuning.eagerLimit && cost(len(buf.Bytes)) <= p.lastGrant && p.held.head == nil && !p.gone
}

// Send starts a send. A synchronous one finishes only after a receive has matched it.
func (c *Channel) Send(buf Buffer, rank, tag int, synchronous bool) *Op {
	m := c.machine
	op := c.openSend(buf, rank, tag)
	op.synchronous = synchronous
	if err := c.obstacle(op); err != nil {
		m.finish(op, err)
		return op
	}
	p := op.peer
	op.state = held
	p.held.add(&op.item) // rule 1
	m.releaseHeld(p)
	if op.state == held {
		m.announceHeld(op)
	}
	return op
}

// announceHeld follows rule 2.
func (m *Machine) announceHeld(op *Op) {
	p := op.peer
	if !p.saidStalled {
		p.saidStalled = true
		m.emit(p, Frame{Kind: Stalled, Channel: uint32(op.from), Tag: op.tag})
	} else if p.firstUnlisted == nil {
		p.firstUnlisted = &op.item
	}
}

// unhold takes a send off the held list.
func (s *sender) unhold(op *Op) {
	if s.firstUnlisted == &op.item {
		s.firstUnlisted = op.links[byOrder].next
	}
	s.held.drop(&op.item)
}

// SendStatus returns the status of a send.
func (c *Channel) SendStatus(buf Buffer, tag int) Status {
	return Status{Source: c.group.rank, Tag: tag, Count: count(len(buf.Bytes), buf.datatype())}
}

// count returns the elements in so many bytes.
func count(bytes int, datatype elem.Datatype) int {
	size := datatype.Size()
	if size&(size-1) == 0 {
		return bytes >> bits.TrailingZeros32(uint32(size))
	}
	return bytes / size
}

func (c *Channel) openSend(buf Buffer, rank, tag int) *Op {
	to := c.group.Member(rank)
	op := c.open(key{int32(c.number(to.ID)), int32(tag)}, buf)
	op.peer, op.Status = c.machine.peer(to.Peer), c.SendStatus(buf, tag)
	return op
}

// releaseHeld sends from the head of the held list while credit lasts (rule 1), but not during an offer (rule 4).
func (m *Machine) releaseHeld(p *peer) {
	for p.held.head != nil && p.spent < p.limit && p.openOffer == 0 {
		op := p.held.head.owner
		p.unhold(op)
		if blocks := cost(len(op.buf)); m.mayTravelWhole(op) && blocks <= p.limit-p.spent {
			p.spent += blocks
			p.forget(op)
			op.state, m.head = leaving, op.frame(Eager)
			if m.transmit(p, op.buf, op) {
				m.finish(op, nil)
			}
		} else {
			p.spent += cost(0)
			op.state = announced
			m.emit(p, m.announcement(op, RTS))
		}
		if p.first != nil {
			return // the link is full; the next is released when it has taken a frame
		}
	}
}

func (m *Machine) mayTravelWhole(op *Op) bool {
	return !op.synchronous && len(op.buf) <= m.tuning.eagerLimit
}

func (op *Op) frame(kind Kind) Frame {
	return Frame{Kind: kind, Channel: uint32(op.from), Tag: op.tag, Elem: op.elem, Size: uint64(len(op.buf)), ID: op.id}
}

// announcement gives a send the id by which its receiver will answer, and returns the frame that describes it.
func (m *Machine) announcement(op *Op, kind Kind) Frame {
	p := op.peer
	if p.sends == nil {
		p.sends = map[uint64]*Op{}
	}
	op.id = op.order
	p.sends[op.id] = op
	f := op.frame(kind)
	if m.mayTravelWhole(op) {
		f.Flags = flagShort
	}
	return f
}

// forget makes the receiver's answers about a send miss it from now on.
func (p *peer) forget(op *Op) {
	if op.id != 0 {
		delete(p.sends, op.id)
		op.id = 0
	}
}

// onWant offers the earliest held message for the first pattern that has one (rule 3).
func (m *Machine) onWant(p *peer, patterns []byte, flags Flags) {
	for pattern := range keysOf(patterns) {
		op := p.held.firstMatchedBy(pattern)
		if op == nil {
			continue
		}
		f := m.announcement(op, Offer)
		if p.held.firstMatchedBy(op.widen(byFrom)) == op {
			f.Flags |= flagFirst
		}
		p.openOffer = op.id
		m.emit(p, f)
		return
	}
	if flags&flagFresh != 0 {
		p.firstUnlisted = nil
	}
	m.sayNone(p)
}

// sayNone ends a question, and lists the next held sends that the receiver has not heard of (rule 2).
func (m *Machine) sayNone(p *peer) {
	p.listing = p.listing[:0]
	it := p.firstUnlisted
	for it != nil && len(p.listing) < min(m.tuning.wantBatch, maxListing)*keySize {
		k := it.key
		p.listing = appendKey(p.listing, k)
		for it != nil && it.key == k {
			it = it.links[byOrder].next
		}
	}
	p.firstUnlisted, p.saidStalled = it, it != nil
	m.head = Frame{Kind: None, Size: uint64(len(p.listing))}
	if p.held.head == nil {
		m.head.Flags = flagEmpty
	} else if it != nil {
		m.head.Flags = flagUnlisted
	}
	m.transmit(p, p.listing, nil)
}

// onAnswer handles what a receiver says about one message. The send may have been withdrawn meanwhile;
// the receiver then learns so from the Abort that is on its way.
func (m *Machine) onAnswer(p *peer, f *Frame) error {
	switch op := p.sends[f.ID]; {
	case op == nil:
	case f.Kind == Decline:
		if op.cancelling {
			m.Withdraw(op, ErrCancelled)
		}
	case f.Kind == CTS:
		if op.state == streaming {
			return protocolError(f, "a message accepted twice")
		}
		if op.state == held {
			p.unhold(op)
		}
		op.state = streaming
		m.queueChunk(op)
	case f.Kind == FIN:
		if op.parcel != nil {
			// The receiver has copied the last chunk directly. Until the link has said so, detach would clone that chunk.
			m.flushPeer(p)
		}
		m.endSend(op, nil)
	case op.state == announced && op.cancelling:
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

func (m *Machine) endSend(op *Op, err error) {
	if op.state == held {
		op.peer.unhold(op)
	}
	op.detach()
	op.peer.forget(op)
	m.finish(op, err)
}

func (m *Machine) onGrant(p *peer, limit uint64) {
	p.limit = max(p.limit, limit)
	p.lastGrant = p.limit - p.spent
	m.releaseHeld(p)
}

// onReclaim gives up unused credit, which counts as spent (rule 5).
func (m *Machine) onReclaim(p *peer) {
	unused := p.limit - p.spent
	p.spent = p.limit
	m.emit(p, Frame{Kind: Return, Size: unused})
}
