package match

// Recv starts a receive. If allocate is not nil, it supplies the buffer once the size is known.
func (c *Channel) Recv(buf Buffer, allocate func(size int) []byte, rank, tag int) *Op {
	m := c.machine
	op := c.openPattern(buf, rank, tag)
	op.allocate, op.receiving = allocate, true
	if p := op.peer; p != nil && c.unexpected.head == nil && c.remembered == 0 && !c.anyLeft && !c.closed && !p.gone {
		c.post(op) // there is nothing to find, and nothing in its way
		return op
	}
	if c.remembered > 0 {
		c.forgetMatchedBy(op.key)
	}
	msg, err := c.search(op)
	switch {
	case err != nil:
		m.finish(op, err)
	case msg != nil:
		c.unexpected.drop(&msg.item)
		m.deliver(op, msg)
	default:
		c.post(op)
	}
	return op
}

func (c *Channel) post(op *Op) {
	op.state = posted
	c.receives.add(&op.item)
	c.machine.startAsking(op)
	if c.machine.listFor(op).length > manyReceives && !c.receives.isShort() {
		c.receives.ensureIndex(byBoth)
	}
}

// manyReceives is how many may be open before each new one keeps the index up. Otherwise the first message
// that does not match at the front would wait while all of them are indexed.
const manyReceives = 256

// Expects reports whether a receive or probe names a peer.
func (m *Machine) Expects(peer int) bool {
	return m.peers[peer] != nil && m.peers[peer].asking.head != nil
}

func (c *Channel) pattern(rank, tag int) key {
	if rank == AnySource {
		return key{AnySource, int32(tag)}
	}
	return key{c.group.Member(rank).Peer, int32(tag)}
}

func (c *Channel) openPattern(buf Buffer, rank, tag int) *Op {
	op := c.open(c.pattern(rank, tag), buf)
	op.Status = Status{Source: rank, Tag: tag}
	if rank != AnySource {
		op.peer = c.machine.peer(op.from)
	}
	return op
}

// search returns the queued message that a new receive or probe finds, or else the error that it meets, if any.
func (c *Channel) search(op *Op) (*message, error) {
	msg := c.unexpected.firstMatchedBy(op.key)
	// A wildcard hears of each death only once: at the first lost message, if not before.
	for ; op.peer == nil && msg != nil && msg.id != 0 && c.machine.peers[msg.from].dead(); msg = c.unexpected.firstMatchedBy(op.key) {
		c.reportDeathBefore(msg)
		c.unexpected.drop(&msg.item)
		c.machine.discard(msg)
	}
	// A death takes its turn among the messages: after all that the dead rank sent, and not hidden by a flood.
	if op.peer == nil && len(c.unreported) > 0 && (msg == nil || c.unreported[0].order < msg.order) && !c.closed {
		return nil, c.reportDeath(op)
	}
	if msg != nil {
		return msg, nil
	}
	return nil, c.obstacle(op)
}

func (m *Machine) unpost(op *Op) {
	op.channel.receives.drop(&op.item)
	m.stopAsking(op)
}

// describe puts a message's envelope in the status of a receive or probe.
func (op *Op) describe(p *peer, tag int32, e *envelope) error {
	if op.from == AnySource {
		op.Status.Source = op.channel.rankOf(p)
	}
	op.Status.Tag, op.Status.Count = int(tag), count(e.size, e.datatype())
	// A probe moves no data, and its caller may choose the type by the tag that it finds. Its count needs only the size.
	suits := e.datatype() == op.elem || !op.receiving && e.datatype().Size() == op.elem.Size()
	if !suits && e.size > 0 {
		return DatatypeMismatch(op.Status.Source, int(tag), e.datatype(), op.elem)
	}
	return nil
}

// bind ties a receive to a message and cuts its buffer to length. It fails if the message does not suit it.
func (op *Op) bind(p *peer, tag int32, e *envelope) error {
	op.peer = p
	if err := op.describe(p, tag, e); err != nil {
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

// deliver gives a stored message to a receive, and frees it.
func (m *Machine) deliver(op *Op, msg *message) {
	p, e := m.peers[msg.from], msg.envelope
	if e.id != 0 {
		m.accept(op, p, msg.tag, &e)
	} else {
		err := op.bind(p, msg.tag, &e)
		if err == nil {
			m.store.read(msg, op.buf)
		}
		m.finish(op, err)
	}
	m.letGo(p, msg)
	m.consumed(p, cost(e.stored()), e.flags)
}

// accept asks for the data of a message that came as an envelope or an offer.
func (m *Machine) accept(op *Op, p *peer, tag int32, e *envelope) {
	if p.gone {
		m.finish(op, op.channel.failure(op.channel.rankOf(p)))
		return
	}
	if err := op.bind(p, tag, e); err != nil {
		m.emit(p, Frame{Kind: FIN, ID: e.id})
		m.finish(op, err)
		return
	}
	if p.accepted == nil {
		p.accepted = map[uint64]*Op{}
	}
	op.state, op.id = accepted, e.id
	p.accepted[e.id] = op
	m.emit(p, Frame{Kind: CTS, ID: e.id})
}

// arrived matches a message that is complete in the store, or queues it.
func (m *Machine) arrived(c *Channel, msg *message) {
	if c.closed {
		m.discard(msg)
	} else if op := c.receives.firstMatching(msg.key); op != nil {
		m.unpost(op)
		m.deliver(op, msg)
	} else {
		msg.order = m.tick()
		c.unexpected.add(&msg.item)
		if c.probing.head != nil {
			c.show(m.peers[msg.from], msg.tag, &msg.envelope, true)
		}
	}
}

// discard frees a message that stands in no queue and that nobody will receive.
func (m *Machine) discard(msg *message) {
	p, blocks := m.peers[msg.from], cost(msg.stored())
	m.letGo(p, msg)
	m.repay(p, blocks)
}

// onRetraction handles a sender's change of mind. A Retract yields to a receive that has matched; an Abort fails it.
func (m *Machine) onRetraction(p *peer, f *Frame) {
	if op := p.accepted[f.ID]; op != nil {
		if f.Kind == Abort {
			delete(p.accepted, f.ID)
			m.finish(op, ErrCut)
		}
		return
	}
	if f.Kind == Retract {
		m.emit(p, Frame{Kind: Refuse, ID: f.ID})
	}
	c := m.channel(f.Channel)
	if c == nil {
		return
	}
	c.forgetWithdrawn(key{p.id, f.Tag}, f.ID)
	if msg := c.findEnvelope(key{p.id, f.Tag}, f.ID); msg != nil {
		c.unexpected.drop(&msg.item)
		m.discard(msg)
	}
}

// findEnvelope returns the queued envelope with a key and an id, or nil. It searches from both ends at once,
// since a program cancels its oldest sends or its newest.
func (c *Channel) findEnvelope(k key, id uint64) *message {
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

// CanBypassQueue reports whether the next frame from a rank, if it is a matching message, is what a new receive would get.
// It then returns that rank's peer.
func (c *Channel) CanBypassQueue(rank int) (peer int, ok bool) {
	m := c.machine
	p := m.peer(c.group.Member(rank).Peer)
	return int(p.id), c.receives.head == nil && c.unexpected.head == nil && c.remembered == 0 && !c.closed &&
		!p.gone && p.missing == 0 && !p.starved() && !m.HasBacklog()
}

// TryRecvDirect is Recv and Receive in one step, with no operation, for the whole next frame of a rank that is Unopposed.
// If it reports false it has done nothing.
func (c *Channel) TryRecvDirect(buf Buffer, rank, tag int, f *Frame, payload []byte, status *Status) bool {
	m := c.machine
	p, blocks := m.peers[c.group.Member(rank).Peer], cost(len(payload))
	if f.Kind != Eager || f.Channel != c.number(c.group.id) || int(f.Tag) != tag && tag != AnyTag ||
		f.Elem != buf.datatype() || len(payload) > len(buf.Bytes) || blocks > p.outstanding() {
		return false
	}
	if len(payload) == 8 {
		*(*[8]byte)(buf.Bytes) = [8]byte(payload)
	} else if len(payload) > 0 {
		copy(buf.Bytes, payload)
	}
	note(&m.received, len(payload))
	m.passedThrough(p, blocks)
	*status = Status{Source: rank, Tag: int(f.Tag), Count: count(len(payload), f.Elem)}
	return true
}

// passedThrough accounts for a message that went straight to its receive.
func (m *Machine) passedThrough(p *peer, blocks uint64) {
	p.seen += blocks
	if left := p.granted - p.freed - blocks; p.loan == 0 && !p.stalled && left > p.window/2 && left >= blocks {
		p.freed += blocks // all that consumed would do for a sender that is well within its share
		m.lender.traffic += blocks
		return
	}
	m.consumed(p, blocks, 0)
	m.queueIfStarved(p)
}

// receiveWhole is the short way for a message that has come in one piece, and suits the earliest receive of its channel.
func (m *Machine) receiveWhole(p *peer, f *Frame, payload []byte) bool {
	c, blocks := m.channel(f.Channel), cost(len(payload))
	if c == nil || c.receives.head == nil || blocks > p.outstanding() {
		return false
	}
	op := c.receives.head.owner
	if op.from != p.id || op.tag != f.Tag || f.Tag < 0 || op.elem != f.Elem || len(payload) > len(op.buf) || op.allocate != nil {
		return false
	}
	copy(op.buf, payload)
	op.Status.Count = count(len(payload), f.Elem)
	m.unpost(op)
	m.passedThrough(p, blocks)
	m.finish(op, nil)
	return true
}
