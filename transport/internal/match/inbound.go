package match

// inbound is the state of the frames that come from one peer. A payload may arrive in pieces,
// and goes to exactly one of target, stored and keys, or to none if nobody wants it.
type inbound struct {
	missing int // bytes of the current frame's payload

	target *Op

	stored   *message // it is matched only when it is complete, as if it had arrived then
	storedOn *Channel
	cursor   cursor

	keys      []byte
	keysKind  Kind // Want or None while such a frame arrives, and otherwise 0
	keysFlags Flags

	accepted map[uint64]*Op // receives that await Data, by the sender's id
}

// maxMessage only keeps a corrupt size from overflowing.
const maxMessage = 1 << 56

// Receive takes a frame from a peer, with as much of its payload as has come; Continue takes the rest.
// After an error the peer must be given to Fail.
func (m *Machine) Receive(from int, f *Frame, payload []byte) error {
	p := m.peer(int32(from))
	if p.gone {
		return nil
	}
	if p.missing != 0 || f.Size > maxMessage || uint64(len(payload)) > f.PayloadSize() {
		return protocolError(f, "a wrong length")
	}
	var err error
	switch f.Kind {
	case Eager:
		if len(payload) == int(f.Size) && f.ID == 0 && m.receiveWhole(p, f, payload) {
			return nil
		}
		err = m.onEager(p, f)
	case Data:
		err = p.onData(f)
	case Want, None:
		err = p.onKeys(f)
	default:
		return m.onControl(p, f)
	}
	if err == nil {
		p.missing = int(f.Size)
		m.absorb(p, payload)
	}
	return err
}

func (m *Machine) onControl(p *peer, f *Frame) error {
	switch f.Kind {
	case RTS:
		return m.onEnvelope(p, f)
	case CTS, FIN, Refuse, Decline:
		return m.onAnswer(p, f)
	case Offer:
		return m.onOffer(p, f)
	case Return:
		return m.onReturn(p, f)
	case Retract, Abort:
		m.onRetraction(p, f)
	case Grant:
		m.onGrant(p, f.Size)
	case Reclaim:
		m.onReclaim(p)
	case Stalled:
		return m.onStalled(p, f)
	case Watch:
		m.onWatch(p, f)
	case Closed:
		m.onClosed(p, f)
	default:
		return protocolError(f, "an unknown kind")
	}
	return nil
}

// envelopeOf checks a frame that describes a message.
func envelopeOf(f *Frame) (envelope, error) {
	if !f.Elem.Valid() || f.Tag < 0 || (f.ID == 0) != (f.Kind == Eager) {
		return envelope{}, protocolError(f, "a bad envelope")
	}
	return newEnvelope(int(f.Size), f.ID, f.Elem, f.Flags), nil
}

// admit charges a message to its sender's credit. The channel is nil if it is closed or there is an error.
func (m *Machine) admit(p *peer, f *Frame) (*Channel, envelope, error) {
	e, err := envelopeOf(f)
	if err != nil {
		return nil, e, err
	}
	blocks := cost(e.stored())
	if blocks > p.outstanding() {
		return nil, e, protocolError(f, "a message without credit")
	}
	p.seen += blocks
	m.queueIfStarved(p)
	c := m.channel(f.Channel)
	if c == nil {
		m.repay(p, blocks)
	}
	return c, e, nil
}

func (m *Machine) onEager(p *peer, f *Frame) error {
	c, e, err := m.admit(p, f)
	if c == nil {
		return err
	}
	op := c.receives.firstMatching(key{p.id, f.Tag})
	if op == nil {
		m.startStoring(p, c, f.Tag, e)
		return nil
	}
	m.unpost(op)
	if err := op.bind(p, f.Tag, &e); err != nil {
		m.finish(op, err)
		m.consumed(p, cost(e.size), 0)
		return nil
	}
	op.state, p.target = landing, op
	return nil
}

func (m *Machine) startStoring(p *peer, c *Channel, tag int32, e envelope) {
	p.stored, p.storedOn = m.keep(p, tag, e), c
	p.cursor = m.store.open(p.stored)
}

func (m *Machine) onEnvelope(p *peer, f *Frame) error {
	c, e, err := m.admit(p, f)
	if c != nil {
		m.arrived(c, m.keep(p, f.Tag, e))
	}
	return err
}

func (p *peer) onKeys(f *Frame) error {
	switch {
	case f.Kind == Want && (f.Size > maxKeys*keySize || p.openOffer != 0):
		return protocolError(f, "a question out of turn, or too long")
	case f.Kind == None && (f.Size > maxListing*keySize || p.asked == 0):
		return protocolError(f, "an answer to no question, or too long")
	}
	p.keys, p.keysKind, p.keysFlags = p.keys[:0], f.Kind, f.Flags
	return nil
}

func (p *peer) onData(f *Frame) error {
	op := p.accepted[f.ID]
	if op != nil && int(f.Size) > len(op.buf)-op.moved {
		return protocolError(f, "more data than announced")
	}
	p.target = op
	return nil
}

// PayloadRemaining returns how many bytes of payload a peer's current frame still lacks.
func (m *Machine) PayloadRemaining(from int) int { return m.peer(int32(from)).missing }

// Continue takes more of the payload of a peer's current frame.
func (m *Machine) Continue(from int, data []byte) error {
	p := m.peer(int32(from))
	if p.gone {
		return nil
	}
	if len(data) > p.missing {
		return protocolError(&Frame{Size: uint64(len(data))}, "payload that no frame announced")
	}
	m.absorb(p, data)
	return nil
}

// Destination returns the user's memory that the missing payload is bound for, or nil.
// A link may fill some of it directly, and then calls Filled before anything else.
func (m *Machine) Destination(from int) []byte {
	if p := m.peer(int32(from)); p.target != nil {
		return p.target.buf[p.target.moved:][:p.missing]
	}
	return nil
}

// Filled counts n bytes that a link has put at the start of the Destination.
func (m *Machine) Filled(from, n int) {
	p := m.peers[from]
	p.target.moved += n
	m.countPayload(p, n)
}

func (m *Machine) absorb(p *peer, data []byte) {
	switch {
	case p.target != nil:
		p.target.moved += copy(p.target.buf[p.target.moved:], data)
	case p.stored != nil:
		m.store.write(&p.cursor, data)
	case p.keysKind != 0:
		p.keys = append(p.keys, data...)
	}
	m.countPayload(p, len(data))
}

func (m *Machine) countPayload(p *peer, n int) {
	p.transferred += uint64(n)
	p.missing -= n
	if p.missing > 0 {
		return
	}
	switch op, msg := p.target, p.stored; {
	case op != nil:
		p.target = nil
		if op.state == landing {
			m.consumed(p, cost(len(op.buf)), 0)
			m.finish(op, nil)
		} else if op.moved == len(op.buf) {
			delete(p.accepted, op.id)
			m.emit(p, Frame{Kind: FIN, ID: op.id})
			m.finish(op, nil)
		}
	case msg != nil:
		p.stored = nil
		m.arrived(p.storedOn, msg)
	case p.keysKind == Want:
		p.keysKind = 0
		m.onWant(p, p.keys, p.keysFlags)
	case p.keysKind == None:
		p.keysKind = 0
		m.onNone(p, p.keys, p.keysFlags)
	}
}
