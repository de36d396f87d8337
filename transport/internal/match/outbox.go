package match

import "slices"

// outbox holds, in order, the frames that a peer's link has had no room for.
type outbox struct {
	first, last *parcel
	backlogged  bool // the peer stands in Machine.backlog
}

// parcel is a frame in an outbox.
type parcel struct {
	next    *parcel
	frame   Frame
	payload []byte // what the link has yet to take
	started bool   // the link has taken the head
	op      *Op    // the send whose buffer payload is part of
}

// SendFrame sends a frame without payload to a peer.
func (m *Machine) SendFrame(peer int, f Frame) { m.emit(m.peer(int32(peer)), f) }

// Flushed reports whether links have taken every frame.
func (m *Machine) Flushed() bool { return len(m.backlog) == 0 }

func (m *Machine) emit(p *peer, f Frame) {
	m.head = f
	m.transmit(p, nil, nil)
}

// transmit sends m.head and a payload. It reports whether the link took all; if not, the rest waits in the outbox.
func (m *Machine) transmit(p *peer, payload []byte, op *Op) bool {
	if p.gone {
		return true
	}
	started := false
	if p.first == nil {
		var taken int
		if taken, started = p.link.Write(&m.head, payload); started && taken == len(payload) {
			return true
		}
		payload = payload[taken:]
	}
	m.enqueue(p, payload, op).started = started
	return false
}

func (m *Machine) enqueue(p *peer, payload []byte, op *Op) *parcel {
	pc := pop(&m.spareParcels)
	pc.frame, pc.payload, pc.op = m.head, payload, op
	if op != nil {
		op.parcel = pc
	}
	if p.first == nil {
		p.first = pc
	} else {
		p.last.next = pc
	}
	p.last = pc
	if !p.backlogged {
		p.backlogged = true
		m.backlog = append(m.backlog, p)
	}
	return pc
}

func (m *Machine) flush() (moved bool) {
	waiting := m.backlog[:0]
	for _, p := range m.backlog {
		moved = m.flushPeer(p) || moved
		if p.backlogged = p.first != nil; p.backlogged {
			waiting = append(waiting, p)
		}
	}
	m.backlog = waiting
	return moved
}

// flushPeer stops after about a chunk, so that one long message does not keep the caller from all else.
func (m *Machine) flushPeer(p *peer) (moved bool) {
	for written := 0; p.first != nil && written < m.tuning.chunk; {
		pc := p.first
		head := &pc.frame
		if pc.started {
			head = nil
		}
		taken, ok := p.link.Write(head, pc.payload)
		if !ok {
			break
		}
		moved, written = true, written+taken
		p.transferred += uint64(taken)
		pc.started, pc.payload = true, pc.payload[taken:]
		if len(pc.payload) > 0 {
			continue
		}
		op := pc.op
		p.first, *pc = pc.next, parcel{}
		if len(m.spareParcels) < maxSpare {
			m.spareParcels = append(m.spareParcels, pc)
		}
		if op != nil {
			op.parcel = nil
			m.written(op)
		}
		m.releaseHeld(p)
	}
	return moved
}

// written moves a send on, now that the link has taken its frame.
func (m *Machine) written(op *Op) {
	if op.state == leaving {
		m.finish(op, nil)
	} else if op.moved < len(op.buf) {
		m.queueChunk(op)
	}
}

// queueChunk puts the next piece of an accepted message at the back of the outbox.
func (m *Machine) queueChunk(op *Op) {
	chunk := op.buf[op.moved:min(op.moved+m.tuning.chunk, len(op.buf))]
	op.moved += len(chunk)
	m.head = Frame{Kind: Data, Size: uint64(len(chunk)), ID: op.id}
	if len(op.peer.sends)+len(op.peer.accepted) > 1 {
		m.head.Flags = FlagConcurrent
	}
	m.enqueue(op.peer, chunk, op)
}

// detach frees a send's buffer from the outbox. Data that has not begun to leave stays behind;
// a frame that has begun, or has taken credit, goes on from a copy.
func (op *Op) detach() {
	pc := op.parcel
	if pc == nil {
		return
	}
	op.parcel, pc.op = nil, nil
	if link, ok := op.peer.link.(Revoker); ok && pc.started {
		link.Revoke()
	}
	switch {
	case op.peer.gone:
	case pc.frame.Kind == Data && !pc.started && len(pc.payload) > 0:
		op.moved -= len(pc.payload)
		pc.frame.Size, pc.payload = 0, nil
	default:
		pc.payload = slices.Clone(pc.payload)
	}
}
