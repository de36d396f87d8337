package match

import (
	"cmp"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Recv starts a receive. It takes the first matching message from the unexpected queue, or else posts the receive. If
// allocate is not nil, it supplies the buffer once the message's size is known.
func (c *Channel) Recv(buf Buffer, allocate func(size int) []byte, rank, tag int) *Op {
	op := c.newRecv(buf, rank, tag)
	op.allocate = allocate
	c.startRecv(op)
	return op
}

func (c *Channel) startRecv(op *Op) {
	m := c.machine
	op.receiving = true
	if p := op.peer; p != nil && c.unexpected.head == nil && c.declinedCount == 0 && !c.anyPeerClosed && !c.closed && !p.ended {
		c.post(op) // no message is queued, and nothing could make the receive fail
		return
	}
	if c.declinedCount > 0 {
		c.uncacheMatching(op.key)
	}
	msg, err := c.searchUnexpected(op)
	switch {
	case err != nil:
		m.finish(op, err)
	case msg != nil:
		c.unexpected.drop(&msg.item)
		m.deliver(op, msg)
	default:
		c.post(op)
	}
}

// post adds a receive to the posted receives.
func (c *Channel) post(op *Op) {
	op.state = posted
	c.posted.add(&op.item)
	c.machine.addPosted(op)
	if c.machine.postedListOf(op).length > manyReceives && !c.posted.isShort() {
		c.posted.ensureIndex(byBoth)
	}
}

// manyReceives is the number of posted receives above which post keeps the queue's index up to date. Without that, the
// first message that does not match near the front would wait while all of them are indexed.
const manyReceives = 256

// Expects reports whether a posted receive or probe names the peer as its source.
func (m *Machine) Expects(peer int) bool {
	return m.peers[peer] != nil && m.peers[peer].posted.head != nil
}

// HasWildcards reports whether a receive or probe for AnySource is posted.
func (m *Machine) HasWildcards() bool { return m.wildcards.head != nil }

// newRecv starts a receive or probe operation, whose key is the source's peer number and the tag.
func (c *Channel) newRecv(buf Buffer, rank, tag int) *Op {
	op := c.newOp(key{AnySource, int32(tag)}, buf)
	op.Status = Status{Source: rank, Tag: tag}
	if rank != AnySource {
		op.from = c.group.Member(rank).Peer
		op.peer = c.machine.peer(op.from)
	}
	return op
}

// searchUnexpected returns the first unexpected message that matches a new receive or probe, or the error with which
// the operation must fail. If both are nil, the operation has to be posted.
func (c *Channel) searchUnexpected(op *Op) (*message, error) {
	msg := c.unexpected.firstMatchedBy(op.key)
	// An RTS or a synchronous message is lost with its sender. A wildcard skips it, and is told of the failure in its
	// place unless another wildcard has been told already.
	for op.peer == nil && msg != nil && msg.needsSender() && c.machine.peers[msg.from].hasFailed() {
		c.moveFailureBefore(msg)
		c.dropUnexpected(msg)
		msg = c.unexpected.firstMatchedBy(op.key)
	}
	// A failure is reported in arrival order: after all messages from the failed rank, and before later messages from
	// other ranks, so that a flood of those cannot hide it.
	if op.peer == nil && len(c.unreported) > 0 && (msg == nil || c.unreported[0].order < msg.order) && !c.closed {
		return nil, c.reportFailure(op)
	}
	if msg != nil {
		return msg, nil
	}
	return nil, c.permanentError(op)
}

// unpost removes a receive from the posted receives.
func (m *Machine) unpost(op *Op) {
	op.channel.posted.drop(&op.item)
	m.removePosted(op)
}

// setStatus copies a message's envelope into the status of a receive or probe. It fails if the datatypes differ.
func (op *Op) setStatus(p *peer, tag int32, e *envelope) error {
	if op.from == AnySource {
		op.Status.Source = op.channel.rankOf(p)
	}
	op.Status.Tag, op.Status.Count = int(tag), count(e.size, e.datatype())
	if op.elem == elem.Any && !op.receiving {
		op.Status.Datatype = e.datatype()
		return nil
	}
	// A probe moves no data, and its caller may choose the type by the tag that it finds. So a probe checks only the
	// element size, which the count depends on.
	suits := e.datatype() == op.elem || !op.receiving && e.datatype().Size() == op.elem.Size()
	if !suits && e.size > 0 {
		return datatypeMismatch(op.Status.Source, int(tag), e.datatype(), op.elem)
	}
	return nil
}

// bind ties a receive to a message, and cuts the buffer to the message's length. It fails if the datatypes differ or
// the buffer is too short.
func (op *Op) bind(p *peer, tag int32, e *envelope) error {
	op.peer = p
	if err := op.setStatus(p, tag, e); err != nil {
		return err
	}
	if op.allocate != nil {
		op.buf = op.allocate(e.size)
	}
	if e.size > len(op.buf) {
		return &TruncatedError{Source: op.Status.Source, Tag: int(tag), Count: op.Status.Count, Capacity: count(len(op.buf), op.elem)}
	}
	op.buf = op.buf[:e.size]
	return nil
}

// deliver gives a stored message to a receive and frees the message. An eager message is copied, and an RTS is
// answered with a CTS.
func (m *Machine) deliver(op *Op, msg *message) {
	p, e := m.peers[msg.from], msg.envelope
	switch {
	case e.isBuffered():
		m.receiveBuffered(op, p, msg.tag, &e)
	case e.id != 0 && p.ended:
		m.finish(op, op.channel.peerError(op.channel.rankOf(p)))
	case e.kind == RTS:
		m.sendCTS(op, p, msg.tag, &e)
	default:
		err := op.bind(p, msg.tag, &e)
		if err == nil {
			m.readStored(msg, op)
		}
		m.finish(op, cmp.Or(err, m.acknowledge(p, e.id)))
	}
	m.freeMessage(p, msg)
	m.creditReceived(p, cost(e.stored()), e.flags)
}

// sendCTS asks for the data of a message that came as an RTS or an Offer. It sends FIN instead if it can fetch the data.
// It also does so if the message does not fit the receive, so that the send succeeds as an eager one would have.
func (m *Machine) sendCTS(op *Op, p *peer, tag int32, e *envelope) {
	if err := op.bind(p, tag, e); err != nil {
		m.sendControl(p, Frame{Kind: FIN, ID: e.id})
		m.finish(op, err)
		return
	}
	op.id = e.id
	if e.flags&flagExposed != 0 && m.deferFetches {
		op.startReceivingData()
		m.deferred = append(m.deferred, deferredFetch{p, e.id})
	} else {
		m.fetchOrSendCTS(op, e.flags)
	}
}

func (op *Op) startReceivingData() {
	op.state = receivingData
	op.peer.rendezvousRecvs[op.id] = op
}

// matchOrQueue gives a message that is complete in the store to the first posted receive that matches it, or else
// appends it to the unexpected queue.
func (m *Machine) matchOrQueue(c *Channel, msg *message) {
	if c.closed {
		m.discard(msg)
	} else if op := c.posted.firstMatching(msg.key); op != nil {
		m.unpost(op)
		m.deliver(op, msg)
	} else {
		msg.order = m.tick()
		c.unexpected.add(&msg.item)
		if c.probing.head != nil {
			c.completeProbes(m.peers[msg.from], msg.tag, &msg.envelope, true)
		}
	}
}

// discard frees a message that nobody will receive. The message must not be in the unexpected queue.
func (m *Machine) discard(msg *message) {
	p, blocks := m.peers[msg.from], cost(msg.stored())
	p.discardBuffered(&msg.envelope)
	m.freeMessage(p, msg)
	m.creditDiscarded(p, blocks)
}

// onRetraction handles a Retract or an Abort. If a receive is waiting for the message's data, a Retract is ignored
// and an Abort fails the receive. If the message is finished, the sender ignores the Refuse that follows the FIN.
func (m *Machine) onRetraction(p *peer, f *Frame) {
	if op := p.rendezvousRecvs[f.ID]; op != nil {
		if f.Kind == Abort {
			delete(p.rendezvousRecvs, f.ID)
			m.finish(op, ErrCut)
		}
		return
	}
	if f.Kind == Retract {
		m.sendControl(p, Frame{Kind: Refuse, ID: f.ID})
	}
	c := m.channel(f.Channel)
	if c == nil {
		return
	}
	c.uncacheWithdrawn(key{p.id, f.Tag}, f.ID)
	if msg := c.findByID(key{p.id, f.Tag}, f.ID); msg != nil {
		c.dropUnexpected(msg)
	}
}

// dropUnexpected removes a message from the unexpected queue and discards it.
func (c *Channel) dropUnexpected(msg *message) {
	c.unexpected.drop(&msg.item)
	c.machine.discard(msg)
}

// findByID returns the unexpected message with a key and an id, or nil. It searches from both ends at once,
// because programs tend to cancel either their oldest sends or their newest.
func (c *Channel) findByID(k key, id uint64) *message {
	candidates, via := c.unexpected.candidates(k, byBoth)
	if candidates.head == nil {
		return nil
	}
	for front, back := candidates.head, candidates.tail(via); ; front, back = front.links[via].next, back.links[via].prev {
		switch {
		case front.key == k && front.owner.id == id:
			return front.owner
		case back.key == k && back.owner.id == id:
			return back.owner
		case front.order >= back.order:
			return nil
		}
	}
}
