package match

// Cancel ends an operation with ErrCancelled if the other side has not matched it, as MPI_Cancel does. It reports true
// if the outcome depends on a reply from the peer, so that the operation finishes later.
func (m *Machine) Cancel(op *Op) (asked bool) {
	switch {
	case op.state.awaitsReceive():
		if !op.cancelling {
			m.sendControl(op.peer, op.frame(Retract))
		}
		op.cancelling = true
		return true
	case op.state == held && op.id != 0 && op.id == op.peer.openOffer: // wait for the reply to the Offer (rule 4)
		op.cancelling = true
		return true
	case op.state != finished && !op.Matched():
		m.Withdraw(op, ErrCancelled)
	}
	return false
}

// Matched reports whether a rendezvous operation is past its CTS, so that its data is moving.
func (op *Op) Matched() bool { return op.state == sendingData || op.state == receivingData }

// AwaitsFIN reports whether a rendezvous send has queued all its data, so that only the receiver can still fail it.
func (op *Op) AwaitsFIN() bool { return op.state == sendingData && op.moved == len(op.buf) }

// Progress returns a counter that grows while data moves between this rank and the peer of an unfinished operation.
// Other transfers with that peer count too, because the operation's data may be queued behind them.
func (op *Op) Progress() uint64 { return op.peer.transferred }

// Withdraw finishes an operation now, in any state, and stops using its buffer. A send succeeds if it has been fetched,
// or takeBack finds it too late to stop. Any other operation fails with err, and the operation that it has matched on
// the other side fails with ErrCut.
func (m *Machine) Withdraw(op *Op, err error) {
	p := op.peer
	switch op.state {
	case finished:
	case held, sendingEager, awaitingMatch, awaitingCTS, sendingData:
		op.detach()
		fetched := op.unexpose()
		if fetched || !p.ended && !op.takeBack() {
			err = nil
		} else if op.id != 0 {
			m.sendControl(p, op.frame(Abort))
		}
		m.endSend(op, err)
	case posted:
		m.unpost(op)
		m.finish(op, err)
	case receivingEager:
		// The sender has spent credit on the message, so there is room to store it for another receive.
		p.target = nil
		m.startStoring(p, op.channel, int32(op.Status.Tag), newEnvelope(Eager, len(op.buf), op.id, op.elem, 0))
		m.storeReceived(op, &p.cursor)
		m.finish(op, err)
	case receivingData:
		if p.target == op {
			p.target = nil
		}
		delete(p.rendezvousRecvs, op.id)
		m.sendControl(p, Frame{Kind: Refuse, Flags: flagMatched, ID: op.id})
		m.finish(op, err)
	case probing:
		op.channel.endProbe(op, err)
	}
}

// takeBack tries to keep a detached send from being received. It reports false if the rest of the data leaves from a
// copy, or if the receiver has claimed the message.
func (op *Op) takeBack() bool {
	if op.state == awaitingMatch {
		return op.peer.arbiter.Recall(op.id)
	}
	return op.state != sendingEager && !op.AwaitsFIN()
}
