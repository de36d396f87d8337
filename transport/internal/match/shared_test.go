package match

// sharedWire is a wire between two ranks that share memory. It is an Arbiter and a Fetcher.
type sharedWire struct {
	*wire
	back  *wire // from the peer
	world *world
}

// share makes two ranks share memory, with so many words for each Arbiter. They must not have connected yet.
func (w *world) share(a, b, words int) {
	w.wires[a][b].decided = make([]uint64, words)
	w.wires[b][a].decided = make([]uint64, words)
}

// writer returns the link from a rank to a peer.
func (w *world) writer(rank, peer int) Writer {
	link := &w.wires[rank][peer]
	if link.decided != nil {
		return sharedWire{link, &w.wires[peer][rank], w}
	}
	return link
}

func (s sharedWire) Words() uint64 { return uint64(len(s.decided)) }

func (s sharedWire) Claim(id uint64) bool {
	won := s.back.decide(id)
	if !won {
		s.world.coverage.reach("a late claim")
	}
	return won
}

func (s sharedWire) Recall(id uint64) bool {
	won := s.decide(id)
	if !won {
		s.world.coverage.reach("a late recall")
	}
	return won
}

func (w *wire) decide(id uint64) bool {
	word := &w.decided[id%uint64(len(w.decided))]
	first := *word < id
	*word = max(*word, id)
	return first
}

// exposure is data that a sender lets its receiver fetch. Unless the message is a buffered one, data is the program's own
// buffer, so a fetch after the send has finished gives a wrong payload.
type exposure struct {
	data    []byte
	fetched bool
}

func (w *wire) failsNow() bool { return w.flaky != nil && w.flaky.IntN(4) == 0 }

func (w *wire) expose(id uint64, data []byte) {
	require(w.exposures[id] == nil, "a message is exposed twice")
	if w.exposures == nil {
		w.exposures = map[uint64]*exposure{}
	}
	w.exposures[id] = &exposure{data: data}
}

func (s sharedWire) Expose(id uint64, data []byte) bool {
	if s.failsNow() {
		return false
	}
	s.expose(id, data)
	return true
}

func (s sharedWire) Unexpose(id uint64) bool {
	e := s.exposures[id]
	require(e != nil, "a message that is not exposed is taken back")
	delete(s.exposures, id)
	return e.fetched
}

// Fetch writes to the buffer even if it fails. So a fetch that finds its message taken back also stands for one during
// which that happens: the two machines share nothing else, and cannot tell the difference.
func (s sharedWire) Fetch(id uint64, into []byte) bool {
	for i := range into {
		into[i] = 0xff
	}
	switch e := s.back.exposures[id]; {
	case e == nil:
		s.world.coverage.reach("a revoked fetch")
		return false
	case id&BufferedID != 0:
		s.world.coverage.reach("a buffered fetch")
		delete(s.back.exposures, id)
		copy(into, e.data)
	case s.world.forbidsFetch || s.failsNow():
		s.world.coverage.reach("a failed fetch")
		return false
	default:
		s.world.coverage.reach("a fetch")
		require(!e.fetched, "a message is fetched twice")
		e.fetched = true
		copy(into, e.data)
	}
	return true
}

func (s sharedWire) Discard(id uint64) {
	s.world.coverage.reach("a discarded buffer")
	require(s.back.exposures[id] != nil && id&BufferedID != 0, "a buffer is discarded twice, or is none")
	delete(s.back.exposures, id)
}

// sendBuffered sends a message from a copy in shared memory, and reports false if the machine does not allow that.
func (w *world) sendBuffered(t *transfer, c *Channel, rank int) bool {
	if !c.CanSendBuffered(rank) {
		return false
	}
	t.id = BufferedID | uint64(t.serial)
	w.wires[t.rank][t.peer].expose(t.id, t.contents())
	c.SendBuffered(Buffer{t.buf, t.elem()}, rank, t.tag, t.id)
	return true
}

// isInSendQueue reports whether the link has yet to take the RTS of a send.
func (w *world) isInSendQueue(t *transfer) bool {
	p := w.machines[t.rank].peers[t.peer]
	for qf := p.queueHead; qf != nil; qf = qf.next {
		if qf.header.Kind == RTS && qf.header.ID == t.id {
			return true
		}
	}
	return false
}

// auditExposures checks that a rank, all of whose channels are closed, has got back every buffer that it has exposed.
// A link frees the buffered messages to a dead rank by itself.
func (w *world) auditExposures(rank int) {
	for peer := range w.machines {
		for id := range w.wires[rank][peer].exposures {
			require(w.dead[peer] && id&BufferedID != 0, "an exposed buffer has leaked")
		}
	}
}
