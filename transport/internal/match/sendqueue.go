package match

// sendQueue holds, in order, the frames that a peer's link has had no room for.
type sendQueue struct {
	queueHead, queueTail *queuedFrame
	backlogged           bool // the peer is in Machine.backlog
}

// queuedFrame is a frame in a send queue.
type queuedFrame struct {
	next    *queuedFrame
	header  Frame
	payload []byte // the part that the link has yet to take
	started bool   // the link has taken the header
	op      *Op    // the send whose buffer payload points into, or nil
}

// SendFrame sends a frame without payload to a peer.
func (m *Machine) SendFrame(peer int, f Frame) { m.sendControl(m.peer(int32(peer)), f) }

// Flushed reports whether every send queue is empty.
func (m *Machine) Flushed() bool { return len(m.backlog) == 0 }

// sendControl sends a frame without payload.
func (m *Machine) sendControl(p *peer, f Frame) {
	m.header = f
	m.writeOrQueue(p, nil, nil)
}

// writeOrQueue sends m.header and a payload, and reports whether the link took all of it. If not, the rest waits in
// the send queue. A frame for a peer that has ended is dropped, and counts as taken.
func (m *Machine) writeOrQueue(p *peer, payload []byte, op *Op) bool {
	if p.ended {
		return true
	}
	started := false
	if p.queueHead == nil {
		var taken int
		taken, started = p.write(&m.header, payload, op)
		if started && taken == len(payload) {
			return true
		}
		payload = payload[taken:]
	}
	m.enqueue(p, payload, op).started = started
	return false
}

// enqueue appends m.header and a payload to the peer's send queue. It does not copy the payload.
func (m *Machine) enqueue(p *peer, payload []byte, op *Op) *queuedFrame {
	qf := takeFree(&m.freeFrames)
	qf.header, qf.payload, qf.op = m.header, payload, op
	if op != nil {
		op.queued = qf
	}
	if p.queueHead == nil {
		p.queueHead = qf
	} else {
		p.queueTail.next = qf
	}
	p.queueTail = qf
	if !p.backlogged {
		p.backlogged = true
		m.backlog = append(m.backlog, p)
	}
	return qf
}

// flush writes from every send queue that is not empty, and reports whether any link took anything.
func (m *Machine) flush() (moved bool) {
	waiting := m.backlog[:0]
	for _, p := range m.backlog {
		moved = m.flushPeer(p) || moved
		p.backlogged = p.queueHead != nil
		if p.backlogged {
			waiting = append(waiting, p)
		}
	}
	m.backlog = waiting
	return moved
}

// flushPeer writes from one peer's send queue. It stops after about one chunk, so that a long message does not keep
// the caller from its other work.
func (m *Machine) flushPeer(p *peer) (moved bool) {
	for written := 0; p.queueHead != nil && written < m.tuning.chunk; {
		qf := p.queueHead
		head := &qf.header
		if qf.started {
			head = nil
		}
		taken, ok := p.write(head, qf.payload, qf.op)
		if !ok {
			break
		}
		moved = true
		written += taken
		p.transferred += uint64(taken)
		qf.started, qf.payload = true, qf.payload[taken:]
		if len(qf.payload) > 0 {
			continue
		}
		op := qf.op
		p.queueHead = qf.next
		*qf = queuedFrame{}
		if len(m.freeFrames) < maxFreeList {
			m.freeFrames = append(m.freeFrames, qf)
		}
		if op != nil {
			op.queued = nil
			m.onWritten(op)
		}
		m.releaseHeld(p)
	}
	return moved
}

// onWritten is called when the link has taken a send's frame. It finishes an eager send, and queues the next chunk of
// a rendezvous send.
func (m *Machine) onWritten(op *Op) {
	if op.state == sendingEager {
		m.finish(op, nil)
	} else if op.moved < len(op.buf) {
		m.queueChunk(op)
	}
}

// queueChunk appends the next Data frame of a rendezvous send to the send queue.
func (m *Machine) queueChunk(op *Op) {
	chunk := op.buf[op.moved:min(op.moved+m.tuning.chunk, len(op.buf))]
	op.moved += len(chunk)
	m.header = Frame{Kind: Data, Size: uint64(len(chunk)), ID: op.id}
	m.enqueue(op.peer, chunk, op)
}

// detach makes the send queue stop referring to a send's buffer. A Data frame that has not started to leave is
// emptied. A frame that has started, or that has spent credit, continues from a copy.
func (op *Op) detach() {
	qf := op.queued
	if qf == nil {
		return
	}
	op.queued, qf.op = nil, nil
	if link, ok := op.peer.link.(Revoker); ok && qf.started {
		link.Revoke()
	}
	switch {
	case op.peer.ended:
	case qf.header.Kind == Data && !qf.started && len(qf.payload) > 0:
		op.moved -= len(qf.payload)
		qf.header.Size, qf.payload = 0, nil
	default:
		qf.payload = op.copyPayload(qf.payload)
	}
}
