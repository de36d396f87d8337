package match

// Within a node a small synchronous message travels as an Eager frame with an ID, and the receiver answers with a FIN once
// a receive has taken it. Until then the sender can retract or abort the message, as it can an RTS.
//
// The receiver of such a message needs nothing more from the sender. So an Abort may come too late, and a sender whose
// receiver has stalled cannot learn from frames whether the message will be received. An Arbiter decides that.
// On a link that is no Arbiter, a synchronous message uses the rendezvous protocol.

// Arbiter is implemented by a Writer whose two ends share memory. For each synchronous eager message, either the
// receiver's Claim or the sender's Recall succeeds, and never both. The decision on a message takes the word with the
// number id%Words. A sender has at most one message undecided for each word, and its ids rise.
type Arbiter interface {
	// Words returns how many words there are, from 1 to MaxArbiterWords.
	Words() uint64
	// Claim reports whether a receive may take the peer's message.
	Claim(id uint64) bool
	// Recall reports whether this rank's message can no longer be claimed. If not, the peer has claimed it.
	Recall(id uint64) bool
}

// MaxArbiterWords is the number of bits in sender.undecided.
const MaxArbiterWords = 64

// arbiterBit returns the bit of sender.undecided for a send on a link that is an Arbiter.
func (op *Op) arbiterBit() uint64 { return 1 << (op.order % op.peer.arbiter.Words()) }

// canArbitrate reports whether the link can decide on a send that becomes a synchronous eager message.
func (op *Op) canArbitrate() bool {
	return op.peer.arbiter != nil && op.peer.undecided&op.arbiterBit() == 0
}

// sendSynchronousEager sends a synchronous message with its data. The caller has spent the credit.
func (m *Machine) sendSynchronousEager(op *Op) {
	p := op.peer
	op.state, op.id, op.moved = awaitingMatch, op.order, len(op.buf)
	m.header = op.frame(Eager)
	m.writeOrQueue(p, op.buf, op)
	p.rendezvousSends[op.id] = op
	p.undecided |= op.arbiterBit()
}

// acknowledge ends the send of an eager message that a receive is about to finish with. Only a synchronous message,
// whose id is not 0, needs that. It returns ErrCut if the sender has recalled the message.
func (m *Machine) acknowledge(p *peer, id uint64) error {
	if id == 0 {
		return nil
	}
	return m.claim(p, id)
}

// claim is the slow path of acknowledge, kept apart so that acknowledge can be inlined.
func (m *Machine) claim(p *peer, id uint64) error {
	// Without an Arbiter the frame breaks the protocol. The fast paths then leave it to onEager, which reports that.
	if p.arbiter == nil || !p.arbiter.Claim(id) {
		return ErrCut
	}
	m.sendControl(p, Frame{Kind: FIN, ID: id})
	return nil
}
