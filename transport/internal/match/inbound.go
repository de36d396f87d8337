package match

import "cmp"

// inbound is the state of the frames that arrive from one peer. A payload may arrive in pieces. It goes to exactly one
// of target, stored and keys, or is dropped if none of them is set.
type inbound struct {
	remaining int // the bytes of the current frame's payload that have yet to arrive

	target *Op // the receive whose buffer takes the payload

	stored   *message // an unexpected message, which is matched only once all of it has arrived
	storedOn *Channel
	cursor   storeCursor

	keys      []byte
	keysKind  Kind // Want or None while such a frame is arriving, and otherwise 0
	keysFlags Flags

	rendezvousRecvs map[uint64]*Op // the receives that have sent a CTS or deferred their fetch, by the sender's id
}

// maxMessage is no limit on real messages. It keeps a corrupt size from overflowing an int.
const maxMessage = 1 << 56

// Receive handles a frame from a peer, with as much of its payload as has arrived. Continue takes the rest. An error
// means that the peer broke the protocol, and the caller must then pass the peer to Fail.
func (m *Machine) Receive(from int, f *Frame, payload []byte) error {
	p := m.peer(int32(from))
	if p.ended {
		return nil
	}
	if p.remaining != 0 || f.Size > maxMessage || uint64(len(payload)) > f.PayloadSize() {
		return protocolError(f, "a wrong length")
	}
	var err error
	switch f.Kind {
	case Eager:
		if len(payload) == int(f.Size) && m.tryRecvEager(p, f, payload) {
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
		p.remaining = int(f.Size)
		m.copyPayload(p, payload)
	}
	return err
}

// onControl handles the frames that have no payload.
func (m *Machine) onControl(p *peer, f *Frame) error {
	switch f.Kind {
	case RTS:
		return m.onRTS(p, f)
	case CTS, FIN, Refuse, Decline:
		return m.onReply(p, f)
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

// envelopeOf validates an Eager, RTS or Offer frame and returns its envelope.
func envelopeOf(f *Frame) (envelope, error) {
	if !f.Elem.Valid() || f.Tag < 0 || f.ID == 0 && f.Kind != Eager {
		return envelope{}, protocolError(f, "a bad envelope")
	}
	return newEnvelope(f.Kind, int(f.Size), f.ID, f.Elem, f.Flags), nil
}

// admit charges an eager message or an RTS to its sender's credit. It returns a nil channel if the channel is closed
// or there is an error.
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
	m.scheduleQuery(p)
	c := m.channel(f.Channel)
	if c == nil {
		p.discardBuffered(&e)
		m.creditDiscarded(p, blocks)
	}
	return c, e, nil
}

// onEager chooses where an eager message's payload goes: to a posted receive, or else to the store.
func (m *Machine) onEager(p *peer, f *Frame) error {
	if f.ID != 0 && p.arbiter == nil {
		return protocolError(f, "a synchronous eager message on a link without an arbiter")
	}
	c, e, err := m.admit(p, f)
	if c == nil {
		return err
	}
	op := c.posted.firstMatching(key{p.id, f.Tag})
	if op == nil {
		m.startStoring(p, c, f.Tag, e)
		return nil
	}
	m.unpost(op)
	if err := op.bind(p, f.Tag, &e); err != nil {
		m.finish(op, cmp.Or(err, m.acknowledge(p, e.id)))
		m.creditReceived(p, cost(e.size), 0)
		return nil
	}
	op.state, op.id = receivingEager, e.id
	p.target = op
	return nil
}

// startStoring allocates an unexpected message, and directs the payload that is arriving into it.
func (m *Machine) startStoring(p *peer, c *Channel, tag int32, e envelope) {
	p.stored, p.storedOn = m.storeMessage(p, tag, e), c
	p.cursor = m.store.open(p.stored)
}

func (m *Machine) onRTS(p *peer, f *Frame) error {
	c, e, err := m.admit(p, f)
	if c != nil {
		m.matchOrQueue(c, m.storeMessage(p, f.Tag, e))
	}
	return err
}

// onKeys prepares to collect the payload of a Want or a None.
func (p *peer) onKeys(f *Frame) error {
	switch {
	case f.Kind == Want && (f.Size > maxKeys*keySize || p.openOffer != 0):
		return protocolError(f, "a question out of turn, or too long")
	case f.Kind == None && (f.Size > maxListing*keySize || p.pendingCursor == 0):
		return protocolError(f, "an answer to no question, or too long")
	}
	p.keys, p.keysKind, p.keysFlags = p.keys[:0], f.Kind, f.Flags
	return nil
}

// onData directs a Data frame's payload to its receive. The payload is dropped if the receive was withdrawn.
func (p *peer) onData(f *Frame) error {
	op := p.rendezvousRecvs[f.ID]
	if op != nil && int(f.Size) > len(op.buf)-op.moved {
		return protocolError(f, "more data than announced")
	}
	p.target = op
	return nil
}

// PayloadRemaining returns how many bytes of the peer's current frame have yet to arrive.
func (m *Machine) PayloadRemaining(from int) int { return m.peer(int32(from)).remaining }

// Continue takes more of the payload of a peer's current frame.
func (m *Machine) Continue(from int, data []byte) error {
	p := m.peer(int32(from))
	if p.ended {
		return nil
	}
	if len(data) > p.remaining {
		return protocolError(&Frame{Size: uint64(len(data))}, "payload that no frame announced")
	}
	m.copyPayload(p, data)
	return nil
}

// Destination returns the part of a receive's buffer where the rest of the peer's current frame belongs, or nil if the
// payload goes elsewhere or has to be unpacked. A link may write there directly, and must then call Filled before any
// other method.
func (m *Machine) Destination(from int) []byte {
	if p := m.peer(int32(from)); p.target != nil && p.target.cursor == nil {
		return p.target.buf[p.target.moved:][:p.remaining]
	}
	return nil
}

// Filled records that a link has written n bytes at the start of the Destination.
func (m *Machine) Filled(from, n int) {
	p := m.peers[from]
	p.target.moved += n
	m.countPayload(p, n)
}

func (m *Machine) copyPayload(p *peer, data []byte) {
	switch {
	case p.target != nil:
		p.target.fill(data)
	case p.stored != nil:
		m.store.write(&p.cursor, data)
	case p.keysKind != 0:
		p.keys = append(p.keys, data...)
	}
	m.countPayload(p, len(data))
}

// countPayload records that n bytes of payload have arrived, and acts on the frame once it is complete.
func (m *Machine) countPayload(p *peer, n int) {
	p.transferred += uint64(n)
	p.remaining -= n
	if p.remaining > 0 {
		return
	}
	switch op, msg := p.target, p.stored; {
	case op != nil:
		p.target = nil
		if op.state == receivingEager {
			m.creditReceived(p, cost(len(op.buf)), 0)
			m.finish(op, m.acknowledge(p, op.id))
		} else if op.moved == len(op.buf) {
			delete(p.rendezvousRecvs, op.id)
			m.sendControl(p, Frame{Kind: FIN, ID: op.id})
			m.finish(op, nil)
		}
	case msg != nil:
		p.stored = nil
		m.matchOrQueue(p.storedOn, msg)
	case p.keysKind == Want:
		p.keysKind = 0
		m.onWant(p, p.keys, p.keysFlags)
	case p.keysKind == None:
		p.keysKind = 0
		m.onNone(p, p.keys, p.keysFlags)
	}
}
