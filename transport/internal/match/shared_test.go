package match

// sharedWire is a wire between two ranks that share memory.
type sharedWire struct {
	*wire
	back  *wire // from the peer
	world *world
}

// share makes two ranks share memory. They must not have connected yet.
func (w *world) share(a, b int) { w.wires[a][b].shared, w.wires[b][a].shared = true, true }

// writer returns the link from a rank to a peer.
func (w *world) writer(rank, peer int) Writer {
	link := &w.wires[rank][peer]
	if link.shared {
		return sharedWire{link, &w.wires[peer][rank], w}
	}
	return link
}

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
	first := w.decided < id
	w.decided = max(w.decided, id)
	return first
}
