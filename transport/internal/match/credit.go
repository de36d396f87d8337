package match

// creditAccount is the credit that this rank has given one sender, in blocks counted from the start:
//
//	freed <= seen <= granted, and granted-freed <= base+loan
//
// The base shares, the loans and the room for indexes add up to no more than the budget (rule 6).
type creditAccount struct {
	granted uint64 // the limit that the sender was last told
	seen    uint64 // the credit that arrived messages have spent, or that the sender has returned
	freed   uint64 // the part of seen that no longer takes up room in the store

	window          uint64 // how far a Grant may reach beyond freed
	loan            uint64 // the blocks borrowed from the pool, on top of the base share
	lastUse         uint64 // creditPool.traffic when a message from this sender was last received
	borrowerIndex   int    // the place in creditPool.borrowers, while loan is not 0
	reclaiming      bool   // a Reclaim has been sent, and its Return has not arrived
	storedCount     int    // the sender's messages in the store
	eagerSizedCount int    // how many of those are an RTS only because the sender lacked credit
}

// outstanding returns the credit that the sender still has, or has spent on messages that are in flight.
func (a *creditAccount) outstanding() uint64 { return a.granted - a.seen }

// creditPool divides the budget. Half of it is split into equal base shares, and the rest is lent to senders whose
// messages are being received. A sender earns no loan just by stalling, because the room that an unexpected message
// takes cannot be reclaimed.
type creditPool struct {
	base           uint64 // each sender's share
	capacity       uint64 // the blocks that may be lent in all
	available      uint64 // the blocks that are not lent now
	borrowers      []*peer
	queuingSenders uint64 // how many senders have messages in the store
	traffic        uint64 // the blocks received from all senders, which serves as the clock for finding idle loans
	oldestUse      uint64 // a lower bound on lastUse among the loans that could be reclaimed
}

const (
	// firstLoan is the smallest window, in blocks, that growWindow aims for.
	firstLoan = 16
	// maxWindow is enough to keep a sender busy while the receiver is descheduled.
	maxWindow = 1 << 20 / blockSize
)

func newCreditPool(blocks, peers int) creditPool {
	base := uint64(blocks / 2 / peers)
	// The queues' indexes are on the Go heap, so the same amount of the budget's memory is left unused.
	indexes := uint64(blocks * indexBytesPerItem / blockSize)
	capacity := uint64(blocks) - indexes - base*uint64(peers)
	return creditPool{base: base, capacity: capacity, available: capacity}
}

// BaseCredit returns the credit limit with which every sender starts. A sender learns it from Config.Connect or from a
// Grant.
func (m *Machine) BaseCredit() uint64 { return m.pool.base }

// storeMessage allocates an unexpected message in the store, and counts it against its sender.
func (m *Machine) storeMessage(p *peer, tag int32, e envelope) *message {
	p.storedCount++
	if p.storedCount == 1 {
		m.pool.queuingSenders++
	}
	p.eagerSizedCount += int(e.flags & flagEagerSized)
	return m.store.allocate(key{p.id, tag}, e)
}

// freeMessage undoes storeMessage. The caller gives the credit back.
func (m *Machine) freeMessage(p *peer, msg *message) {
	p.storedCount--
	if p.storedCount == 0 {
		m.pool.queuingSenders--
	}
	p.eagerSizedCount -= int(msg.flags & flagEagerSized)
	m.store.free(msg)
}

// creditReceived gives back the credit of a message that a receive has taken. It sends a Grant if one is due, and
// first grows the window of a sender that was short of credit.
func (m *Machine) creditReceived(p *peer, blocks uint64, flags Flags) {
	// An offered message costs no credit but counts as one block. Otherwise the traffic of a sender without credit
	// could never make the loans of other senders look idle.
	m.pool.traffic += max(blocks, 1)
	p.lastUse = m.pool.traffic
	p.freed += blocks
	short := flags&flagEagerSized != 0
	// A Grant is also sent early if another message of this size would not fit the sender's credit.
	if !short && !p.grantDue() && p.granted-p.freed >= blocks {
		if p.loan != 0 { // saves most messages a call
			m.shrinkLoan(p)
		}
		return
	}
	if short || p.stalled {
		m.growWindow(p)
	}
	m.grant(p)
}

// creditDiscarded gives back the credit of a message that was dropped, or of a sender that has ended.
func (m *Machine) creditDiscarded(p *peer, blocks uint64) {
	p.freed += blocks
	if p.grantDue() {
		m.grant(p)
	} else {
		m.shrinkLoan(p)
	}
}

// grantDue reports whether the sender has used half of its window. Waiting for that batches the Grants.
func (a *creditAccount) grantDue() bool { return a.granted-a.freed <= a.window/2 }

// grant raises the sender's limit as far as its window allows.
func (m *Machine) grant(p *peer) {
	if limit := p.freed + p.window; limit > p.granted && !p.ended {
		p.granted = limit
		m.sendControl(p, Frame{Kind: Grant, Size: limit})
	}
	m.shrinkLoan(p)
}

// growWindow doubles a sender's window, as far as the pool can lend the blocks.
func (m *Machine) growWindow(p *peer) {
	pool := &m.pool
	// A sender may fill its loan with unexpected messages. So a loan is limited to an equal part of the pool among the
	// senders that have messages queued, and to a quarter of the pool.
	sharers := max(pool.queuingSenders, 4)
	goal := min(max(2*p.window, firstLoan), maxWindow, pool.base+(pool.capacity+sharers-1)/sharers)
	if goal <= p.window || p.reclaiming || p.ended {
		return
	}
	if goal > pool.base+p.loan+pool.available {
		goal = pool.base + p.loan + pool.available
		m.reclaimIdle()
	}
	p.window = goal
	if goal > pool.base+p.loan {
		if p.loan == 0 {
			p.borrowerIndex = len(pool.borrowers)
			pool.borrowers = append(pool.borrowers, p)
		}
		pool.available -= goal - pool.base - p.loan
		p.loan = goal - pool.base
	}
}

// reclaimIdle sends Reclaim to the borrowers from which nothing has been received for a while.
func (m *Machine) reclaimIdle() {
	pool := &m.pool
	if !pool.idleSince(pool.oldestUse) {
		return
	}
	pool.oldestUse = pool.traffic
	for _, p := range pool.borrowers {
		switch {
		case p.window <= pool.base:
		case pool.idleSince(p.lastUse):
			p.window, p.reclaiming = pool.base, true
			m.sendControl(p, Frame{Kind: Reclaim})
		default:
			pool.oldestUse = min(pool.oldestUse, p.lastUse)
		}
	}
}

// idleSince reports whether more than a quarter of the pool's capacity has been received since the traffic was at use.
func (pool *creditPool) idleSince(use uint64) bool { return pool.traffic-use > pool.capacity/4 }

// shrinkLoan returns to the pool the part of a loan that neither the window, outstanding credit nor stored messages
// need.
func (m *Machine) shrinkLoan(p *peer) {
	pool := &m.pool
	if p.loan == 0 {
		return
	}
	needed := max(p.window, p.granted-p.freed, pool.base) - pool.base
	pool.available += p.loan - needed
	p.loan = needed
	if needed == 0 {
		last := pool.borrowers[len(pool.borrowers)-1]
		last.borrowerIndex, pool.borrowers[p.borrowerIndex] = p.borrowerIndex, last
		pool.borrowers = pool.borrowers[:len(pool.borrowers)-1]
	}
}

// onReturn handles the reply to a Reclaim. Only now is the reclaimed credit free to be lent again (rule 6).
func (m *Machine) onReturn(p *peer, f *Frame) error {
	if f.Size > p.outstanding() {
		return protocolError(f, "more credit returned than granted")
	}
	p.reclaiming = false
	p.seen += f.Size
	p.freed += f.Size
	m.grant(p)
	m.scheduleQuery(p)
	return nil
}
