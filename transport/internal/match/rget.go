package match

// Within a node the receiver can fetch a message's data by itself, which Open MPI calls RGET. The sender exposes its buffer
// before it sends the RTS. When a receive matches, the receiver copies the data and sends the FIN at once, so there is
// no CTS and no Data, and the sender need not run in between. If the fetch fails, the receiver sends a CTS as usual.
//
// A buffered message goes one step further, as MPI_Bsend does. Its data has been copied to the sender's send buffer in
// shared memory, so the send is over when its RTS has gone, and no FIN follows. Like an eager message, it can still be
// received after its sender has closed the channel. It also outlives a sender that dies, unless the ring had no room for its RTS.

// Fetcher is a Writer to a peer with which this rank can exchange data directly. None of its methods calls the machine.
type Fetcher interface {
	// Expose lets the peer fetch the data of the message with an id, and reports whether it does.
	Expose(id uint64, data []byte) bool
	// Unexpose ends that, and reports whether the peer has fetched all of the data. If not, the peer's Fetch fails.
	Unexpose(id uint64) (fetched bool)
	// Fetch copies the data that the peer has exposed under an id, and reports whether it has. If not, it may have written to into.
	Fetch(id uint64, into []byte) bool
	// Discard tells the peer that a buffered message will never be fetched.
	Discard(id uint64)
}

// BufferedID is the bit that is set in the id of a buffered message. The link chooses the other bits.
const BufferedID = 1 << 55

func (e *envelope) isBuffered() bool { return e.id&BufferedID != 0 }

// needsSender reports whether a message is lost if its sender fails.
func (e *envelope) needsSender() bool { return e.id != 0 && !e.isBuffered() }

// expose offers the data of a send whose RTS is about to go, and returns the flag for that RTS.
func (op *Op) expose() Flags {
	op.exposed = op.peer.fetcher != nil && op.cursor == nil && op.peer.fetcher.Expose(op.id, op.buf)
	if op.exposed {
		return flagExposed
	}
	return 0
}

// unexpose takes back a send's buffer, and reports whether the receiver has fetched it.
func (op *Op) unexpose() (fetched bool) {
	if !op.exposed {
		return false
	}
	op.exposed = false
	return op.peer.fetcher.Unexpose(op.id)
}

// fetch tries to fill a receive that is bound to a message, and reports whether it has. The flags are those of the message's RTS.
func (p *peer) fetch(op *Op, id uint64, flags Flags) bool {
	fetched := false
	switch {
	case flags&flagExposed == 0 || p.fetcher == nil:
	case op.cursor != nil:
		fetched = p.fetchSubarray(op, id)
	default:
		fetched = p.fetcher.Fetch(id, op.buf)
	}
	if fetched {
		p.transferred += uint64(len(op.buf))
	}
	return fetched
}

// fetchOrSendCTS gets the data of a receive that is bound to an RTS with the flags.
func (m *Machine) fetchOrSendCTS(op *Op, flags Flags) {
	p := op.peer
	fetched := p.fetch(op, op.id, flags)
	if fetched {
		m.sendControl(p, Frame{Kind: FIN, ID: op.id})
		m.finish(op, nil)
	} else {
		op.startReceivingData()
		m.sendControl(p, Frame{Kind: CTS, ID: op.id})
	}
}

// deferredFetch names a receive that has matched an exposed message, and has yet to fetch it.
type deferredFetch struct {
	peer *peer
	id   uint64
}

// DeferFetches says whether the receives that match from now on leave the copy to FetchDeferred. An Irecv wants that, because
// its caller usually has sends to start next. If the copy came first, the peer would have nothing to copy meanwhile.
func (m *Machine) DeferFetches(deferFetches bool) { m.deferFetches = deferFetches }

// HasDeferredFetches reports whether FetchDeferred has work.
func (m *Machine) HasDeferredFetches() bool { return len(m.deferred) > 0 }

// FetchDeferred gets the data of the receives whose fetch was deferred, unless they have ended meanwhile.
func (m *Machine) FetchDeferred() {
	for _, d := range m.deferred {
		if op := d.peer.rendezvousRecvs[d.id]; op != nil {
			delete(d.peer.rendezvousRecvs, d.id)
			m.fetchOrSendCTS(op, flagExposed)
		}
	}
	m.deferred = m.deferred[:0]
}

// CanSendBuffered reports whether SendBuffered may be called for a rank: the RTS has credit, and overtakes no held send.
func (c *Channel) CanSendBuffered(rank int) bool {
	p := c.machine.peer(c.group.Member(rank).Peer)
	return p.fetcher != nil && p.spent < p.limit && p.held.head == nil && p.queueHead == nil && p.openOffer == 0 && !c.closed && !p.ended
}

// SendBuffered sends the RTS of a message that the link has buffered under an id. The buffer only gives its length and datatype.
func (c *Channel) SendBuffered(buf Buffer, rank, tag int, id uint64) {
	m, to := c.machine, c.group.Member(rank)
	p := m.peer(to.Peer)
	p.spent += cost(0)
	addTraffic(&m.sent, len(buf.Bytes))
	m.sendControl(p, Frame{
		Kind: RTS, Flags: flagExposed, Channel: c.number(to.ID), Tag: int32(tag), Elem: buf.datatype(), Size: uint64(len(buf.Bytes)), ID: id,
	})
}

// receiveBuffered gives a buffered message to a receive.
func (m *Machine) receiveBuffered(op *Op, p *peer, tag int32, e *envelope) {
	err := op.bind(p, tag, e)
	if err != nil {
		p.discardBuffered(e)
	} else if fetched := p.fetch(op, e.id, e.flags); !fetched {
		err = ErrCut // the sender has taken this rank for dead, and reused its buffer
	}
	m.finish(op, err)
}

// discardBuffered lets the sender reuse the buffer of a message that nobody will receive, if that message is a buffered one.
func (p *peer) discardBuffered(e *envelope) {
	if e.isBuffered() && p.fetcher != nil {
		p.fetcher.Discard(e.id)
	}
}
