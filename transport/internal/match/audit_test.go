package match

import "slices"

// audit checks one rank's memory bound and its credit accounting, as a receiver and as a sender.
func (w *world) audit(rank int) {
	if w.dead[rank] {
		return
	}
	m := w.machines[rank]
	l, budget := &m.pool, uint64(len(m.store.memory)/blockSize)
	var promised, loans, occupied uint64
	borrowers, stalled := 0, 0
	for id, p := range m.peers {
		if p == nil {
			promised += l.base
			continue
		}
		require(p.freed <= p.seen && p.seen <= p.granted, "an account is out of order")
		require(max(p.granted-p.freed, p.window) <= l.base+p.loan, "a sender has more than its share and loan")
		require(p.spent <= p.limit, "a sender has spent more than its limit")
		promised, loans, occupied = promised+p.outstanding(), loans+p.loan, occupied+p.seen-p.freed
		if p.target != nil && p.target.state == receivingEager {
			occupied -= cost(len(p.target.buf))
		}
		if p.loan > 0 {
			borrowers++
			require(l.borrowers[p.borrowerIndex] == p, "a borrower is not listed")
			require(p.window <= l.base || p.lastUse >= l.oldestUse, "an idle loan would be overlooked")
		}
		if p.stalled {
			stalled++
			require(len(p.listed) <= m.tuning.wantBatch+2, "the listed keys pile up")
			auditBookmark(p.namedBookmark, &p.posted, p.queryCursor)
			auditBookmark(p.wildcardBookmark, &m.wildcards, p.queryCursor)
		}
		if sender := w.machines[id].peers[rank]; sender != nil && !p.ended {
			require(sender.limit <= p.granted && p.seen <= sender.spent, "the two ends disagree about credit")
		}
	}
	require(uint64(m.store.blocksInUse)+promised <= budget, "queued messages and credit exceed the budget")
	require(occupied == uint64(m.store.blocksInUse), "the accounts and the store disagree")
	require(loans+l.available == l.capacity && l.available <= l.capacity, "the loans do not add up")
	require(borrowers == len(l.borrowers) && stalled == m.stalledPeers, "a count of peers is wrong")
}

func auditBookmark(b bookmark, c *postedList, answered uint64) {
	want := c.head
	for want != nil && want.order <= answered {
		want = want.links[viaPosted].next
	}
	require(b.firstAfter(c, answered) == want, "a bookmark leads to the wrong entry")
}

// wordsInUse returns what p.undecided must be.
func (p *peer) wordsInUse() (words uint64) {
	for _, op := range p.rendezvousSends {
		if op.state == awaitingMatch {
			words |= op.arbiterBit()
		}
	}
	return words
}

// auditQuiet checks that the two ends of every link agree once no frame is under way.
func (w *world) auditQuiet() {
	for rank, m := range w.machines {
		for id, p := range m.peers {
			if p == nil || w.dead[rank] || w.dead[id] {
				continue
			}
			require(p.pendingCursor == 0 && p.openOffer == 0 && p.undecided == p.wordsInUse() && !p.reclaiming && p.remaining == 0 && len(p.rendezvousRecvs) == 0, "an exchange is left open")
			if sender := w.machines[id].peers[rank]; sender != nil {
				require(sender.limit == p.granted && sender.spent == p.seen, "credit has gone astray")
			}
		}
	}
}

// auditEnd closes every group and fails every peer, and checks that all credit, loans and blocks have come back.
func (w *world) auditEnd() {
	for rank, m := range w.machines {
		if !w.dead[rank] {
			m.Close()
			w.do(action{verb: doAdvance, rank: rank})
		}
	}
	w.runUntilQuiet()
	for rank, m := range w.machines {
		if w.dead[rank] {
			continue
		}
		require(m.Queued() == 0 && !slices.ContainsFunc(m.store.used, func(word uint64) bool { return word != 0 }), "blocks have leaked")
		w.auditExposures(rank)
		require(m.wildcards.head == nil, "a wildcard has leaked")
		require(len(m.backgroundProbes.free) == len(m.backgroundProbes.entries) && len(m.declinedOffers.free) == len(m.declinedOffers.entries), "Iprobe has leaked")
		for id, p := range m.peers {
			require(p == nil || p.held.head == nil && p.posted.head == nil && len(p.rendezvousSends) == 0, "an operation has leaked")
			m.Fail(id, "")
		}
		require(m.pool.available == m.pool.capacity && len(m.pool.borrowers) == 0, "a loan has leaked")
	}
}
