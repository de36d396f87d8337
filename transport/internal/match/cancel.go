package match

// Cancel withdraws an operation if that has no effect on the other side; it then finishes with ErrCancelled.
// It reports whether the outcome hangs on the peer's answer.
func (m *Machine) Cancel(op *Op) (asked bool) {
	switch {
	case op.state == announced:
		if !op.cancelling {
			m.emit(op.peer, op.frame(Retract))
		}
		op.cancelling = true
		return true
	case op.state == held && op.id != 0 && op.id == op.peer.openOffer: // rule 4
		op.cancelling = true
		return true
	case op.state != finished && !op.Matched():
		m.Withdraw(op, ErrCancelled)
	}
	return false
}

// Matched reports whether an operation's data is on its way.
func (op *Op) Matched() bool { return op.state == streaming || op.state == accepted }

// AwaitsFIN reports whether a send has given all its data, so that only the receiver can still make it fail.
func (op *Op) AwaitsFIN() bool { return op.state == streaming && op.moved == len(op.buf) }

// Progress changes while data moves between this rank and the peer of an unfinished operation.
// Other transfers count too, since the operation's may be queued behind them.
func (op *Op) Progress() uint64 { return op.peer.transferred }

// Withdraw finishes an operation now, whatever its state, and lets go of its buffer. A send that is as good as
// delivered succeeds. Otherwise the operation ends with err, and one that it has matched ends with ErrCut.
func (m *Machine) Withdraw(op *Op, err error) {
	p := op.peer
	switch op.state {
	case finished:
	case held, leaving, announced, streaming:
		op.detach()
		if !p.gone && (op.state == leaving || op.AwaitsFIN()) {
			err = nil
		} else if op.id != 0 {
			m.emit(p, op.frame(Abort))
		}
		m.endSend(op, err)
	case posted:
		m.unpost(op)
		m.finish(op, err)
	case landing:
		// The message has credit, so the store can take it over for another receive.
		p.target = nil
		m.startStoring(p, op.channel, int32(op.Status.Tag), newEnvelope(len(op.buf), 0, op.elem, 0))
		m.store.write(&p.cursor, op.buf[:op.moved])
		m.finish(op, err)
	case accepted:
		if p.target == op {
			p.target = nil
		}
		delete(p.accepted, op.id)
		m.emit(p, Frame{Kind: Refuse, ID: op.id})
		m.finish(op, err)
	case probing:
		op.channel.endProbe(op, err)
	}
}
