package match

// account is the credit that this rank has given one sender, in blocks counted from the start:
//
//	freed <= seen <= granted, and granted-freed <= base+loan
//
// The base shares, the loans and the room for indexes add up to no more than the budget (rule 6).
type account struct {
	granted uint64 // the limit that the sender was told
	seen    uint64 // spent by messages that have arrived, or returned
	freed   uint64 // of those, no longer in the store

	window     uint64 // how far ahead of freed a grant may reach
	loan       uint64
	lastUse    uint64 // the lender's traffic when a message of this sender was last received
	place      int    // in the lender's borrowers, while it has a loan
	reclaiming bool
	kept       int // its messages in the store
	short      int // those of them that are envelopes for lack of credit
}

// outstanding returns the credit that the sender has, or has spent on messages still under way.
func (a *account) outstanding() uint64 { return a.granted - a.seen }

// lender splits half the budget into equal base shares, and lends the rest to senders whose messages are being
// received. Stalling alone earns nothing: a queued message cannot be reclaimed.
type lender struct {
	base      uint64
	pool      uint64 // all that may be lent
	available uint64
	borrowers []*peer
	queuing   uint64 // senders with messages in the store
	traffic   uint64 // blocks received from everyone
	oldestUse uint64 // no loan that could be reclaimed has an earlier lastUse
}

const (
	firstLoan = 16
	// maxWindow is enough to keep a sender busy through a receiver's pause for scheduling.
	maxWindow = 1 << 20 / blockSize
)

func newLender(blocks, peers int) lender {
	base := uint64(blocks / 2 / peers)
	// The queues' indexes are on the Go heap, and as much of the budget's memory stays untouched.
	indexes := uint64(blocks * indexBytesPerItem / blockSize)
	pool := uint64(blocks) - indexes - base*uint64(peers)
	return lender{base: base, pool: pool, available: pool}
}

// BaseCredit returns the limit with which every sender starts. It reaches each through Connect or as a Grant.
func (m *Machine) BaseCredit() uint64 { return m.lender.base }

func (m *Machine) keep(p *peer, tag int32, e envelope) *message {
	if p.kept++; p.kept == 1 {
		m.lender.queuing++
	}
	p.short += int(e.flags & flagShort)
	return m.store.allocate(key{p.id, tag}, e)
}

func (m *Machine) letGo(p *peer, msg *message) {
	if p.kept--; p.kept == 0 {
		m.lender.queuing--
	}
	p.short -= int(msg.flags & flagShort)
	m.store.free(msg)
}

// consumed repays the blocks of a message that a receive has taken, and lends to a sender that was short.
func (m *Machine) consumed(p *peer, blocks uint64, flags Flags) {
	m.lender.traffic += max(blocks, 1) // an offer counts too, or a sender with no credit could never make others seem idle
	p.lastUse = m.lender.traffic
	p.freed += blocks
	short := flags&flagShort != 0
	if !short && !p.grantDue() && p.granted-p.freed >= blocks { // or else one more like it would not fit
		if p.loan != 0 {
			m.settle(p)
		}
		return
	}
	if short || p.stalled {
		m.lend(p)
	}
	m.grant(p)
}

// repay takes back blocks that no receive had a use for.
func (m *Machine) repay(p *peer, blocks uint64) {
	p.freed += blocks
	if p.grantDue() {
		m.grant(p)
	} else {
		m.settle(p)
	}
}

// grantDue batches grants by half a window.
func (a *account) grantDue() bool { return a.granted-a.freed <= a.window/2 }

// grant raises the sender's limit as far as its window allows.
func (m *Machine) grant(p *peer) {
	if limit := p.freed + p.window; limit > p.granted && !p.gone {
		p.granted = limit
		m.emit(p, Frame{Kind: Grant, Size: limit})
	}
	m.settle(p)
}

// lend doubles a sender's window, as far as the pool allows.
func (m *Machine) lend(p *peer) {
	l := &m.lender
	// A sender fills its loan with messages that nobody wants yet, so it gets only its share among those that wait.
	sharers := max(l.queuing, 4)
	goal := min(max(2*p.window, firstLoan), maxWindow, l.base+(l.pool+sharers-1)/sharers)
	if goal <= p.window || p.reclaiming || p.gone {
		return
	}
	if goal > l.base+p.loan+l.available {
		goal = l.base + p.loan + l.available
		m.reclaimIdle()
	}
	p.window = goal
	if goal > l.base+p.loan {
		if p.loan == 0 {
			p.place, l.borrowers = len(l.borrowers), append(l.borrowers, p)
		}
		l.available -= goal - l.base - p.loan
		p.loan = goal - l.base
	}
}

// reclaimIdle calls in the loans of senders from which nothing has been received for a while.
func (m *Machine) reclaimIdle() {
	l := &m.lender
	if !l.idleSince(l.oldestUse) {
		return
	}
	l.oldestUse = l.traffic
	for _, p := range l.borrowers {
		switch {
		case p.window <= l.base:
		case l.idleSince(p.lastUse):
			p.window, p.reclaiming = l.base, true
			m.emit(p, Frame{Kind: Reclaim})
		default:
			l.oldestUse = min(l.oldestUse, p.lastUse)
		}
	}
}

func (l *lender) idleSince(use uint64) bool { return l.traffic-use > l.pool/4 }

// settle returns to the pool the part of a loan that is neither promised nor in use.
func (m *Machine) settle(p *peer) {
	l := &m.lender
	if p.loan == 0 {
		return
	}
	needed := max(p.window, p.granted-p.freed, l.base) - l.base
	l.available += p.loan - needed
	if p.loan = needed; needed == 0 {
		last := l.borrowers[len(l.borrowers)-1]
		last.place, l.borrowers[p.place] = p.place, last
		l.borrowers = l.borrowers[:len(l.borrowers)-1]
	}
}

func (m *Machine) onReturn(p *peer, f *Frame) error {
	if f.Size > p.outstanding() {
		return protocolError(f, "more credit returned than granted")
	}
	p.reclaiming = false
	p.seen += f.Size
	p.freed += f.Size
	m.grant(p)
	m.queueIfStarved(p)
	return nil
}
