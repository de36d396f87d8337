package match

import "encoding/binary"

// inquiry is what this rank knows about the messages that one sender holds back.
type inquiry struct {
	asking  chain[Op] // open receives and probes that name this sender
	stalled bool
	// The sender holds nothing for the entries up to answered, unless it has stalled anew since:
	// then mark is the newest entry at that moment, and otherwise 0.
	answered, mark uint64
	asked          uint64 // the last entry in the Want that is out, or 0
	question       []byte // that Want's payload

	inNamed, inWild bookmark // where answered fell in asking and in Machine.wildcards, when last sought

	inToAsk, inQuiet bool
}

// starved reports whether only a question can bring a message from the sender (rule 7).
func (p *peer) starved() bool { return p.stalled && p.asked == 0 && p.outstanding() == 0 }

func (m *Machine) queueIfStarved(p *peer) {
	if p.starved() && !p.inToAsk {
		p.inToAsk = true
		m.toAsk = append(m.toAsk, p)
	}
}

func (m *Machine) askNext() bool {
	for len(m.toAsk) > 0 {
		p := m.toAsk[0]
		m.toAsk, p.inToAsk = m.toAsk[1:], false
		if !p.starved() {
			continue
		}
		if m.ask(p); !p.starved() {
			return true
		}
	}
	return false
}

func (m *Machine) chainFor(op *Op) *chain[Op] {
	if op.from == AnySource {
		return &m.wildcards
	}
	return &op.peer.asking
}

// startAsking enters a receive or probe that found nothing in the queue.
func (m *Machine) startAsking(op *Op) {
	m.chainFor(op).push(&op.item, viaAsking)
	if op.from == AnySource {
		m.rouse()
	} else if op.peer.starved() {
		m.ask(op.peer)
	}
}

func (m *Machine) stopAsking(op *Op) { m.chainFor(op).remove(&op.item, viaAsking) }

// rouse lines up the starved senders that had answered everything, since there is a new entry to ask about.
func (m *Machine) rouse() {
	for _, p := range m.quiet {
		p.inQuiet = false
		m.queueIfStarved(p)
	}
	m.quiet = m.quiet[:0]
}

// ask sends a starved sender the next entries that it has not answered (rule 7), or credit if any is free.
func (m *Machine) ask(p *peer) {
	entries := m.unanswered(p)
	if p.mark != 0 && (entries.peek() == nil || entries.peek().order > p.mark) { // rule 8
		p.answered, p.mark = 0, 0
		entries = m.unanswered(p)
	}
	if entries.peek() == nil {
		if !p.inQuiet {
			p.inQuiet = true
			m.quiet = append(m.quiet, p)
		}
		return
	}
	if m.grant(p); !p.starved() {
		return
	}
	p.question = p.question[:0]
	for it := entries.peek(); it != nil && len(p.question) < m.tuning.wantBatch*patternSize; it = entries.peek() {
		c := it.owner.channel
		p.question = binary.LittleEndian.AppendUint32(p.question, c.number(c.group.id))
		p.question = binary.LittleEndian.AppendUint32(p.question, uint32(it.tag))
		p.asked = it.order
		entries.skip(it)
	}
	m.head = Frame{Kind: Want, Size: uint64(len(p.question))}
	m.transmit(p, p.question, nil)
}

// entries walks, in the order of posting, the receives and probes that could match one sender.
type entries struct {
	peer        int32
	named, wild *item[Op]
}

func (m *Machine) unanswered(p *peer) entries {
	return entries{p.id, p.inNamed.firstAfter(&p.asking, p.answered), p.inWild.firstAfter(&m.wildcards, p.answered)}
}

// bookmark is an entry that a sender has answered. Without it every question would walk past all such entries.
type bookmark struct {
	op    *Op
	order uint64 // the operation's at the time: it has another once it is reposted or reused
}

// firstAfter searches from the bookmark and from the back at once, since the place is usually near one of them.
func (b *bookmark) firstAfter(c *chain[Op], order uint64) *item[Op] {
	front := c.head
	if op := b.op; op != nil && op.order == b.order && b.order <= order && (op.state == posted || op.state == probing) {
		front = &op.item
	}
	if front == nil || front.order > order {
		return front
	}
	back := c.tail(viaAsking)
	for ; back.order > order; back = back.links[viaAsking].prev {
		next := front.links[viaAsking].next
		if next.order > order {
			back = front
			break
		}
		front = next
	}
	*b = bookmark{back.owner, back.order}
	return back.links[viaAsking].next
}

func (e *entries) peek() *item[Op] {
	for ; e.wild != nil; e.skip(e.wild) {
		if _, member := e.wild.owner.channel.group.RankOf(e.peer); member {
			break
		}
	}
	if e.wild == nil || e.named != nil && e.named.order < e.wild.order {
		return e.named
	}
	return e.wild
}

func (e *entries) skip(it *item[Op]) {
	if it == e.named {
		e.named = it.links[viaAsking].next
	} else {
		e.wild = it.links[viaAsking].next
	}
}

// onStalled follows rule 8.
func (m *Machine) onStalled(p *peer) {
	if !p.stalled {
		p.stalled = true
		m.stalledPeers++
	} else if p.mark == 0 {
		p.mark = m.tick()
	}
	m.queueIfStarved(p)
}

func (m *Machine) clearStall(p *peer) {
	if p.stalled {
		m.stalledPeers--
	}
	p.stalled, p.answered, p.mark = false, 0, 0
}

func (m *Machine) onNone(p *peer, f *Frame) error {
	if p.asked == 0 {
		return protocolError(f, "an answer to no question")
	}
	p.answered, p.asked = p.asked, 0
	if f.Flags&flagEmpty != 0 {
		m.clearStall(p)
	}
	m.queueIfStarved(p)
	return nil
}

// onOffer gives the message to the earliest receive that matches it, unless it could overtake another (rule 9).
func (m *Machine) onOffer(p *peer, f *Frame) error {
	e, err := envelopeOf(f)
	if err != nil || p.asked == 0 {
		return protocolError(f, "a bad or unasked offer")
	}
	p.asked = 0
	if p.mark != 0 { // rule 8
		p.answered, p.mark = 0, 0
	}
	var op *Op
	first := f.Flags&flagFirst != 0
	if c := m.channel(f.Channel); c != nil {
		if op = c.receives.firstMatching(key{p.id, f.Tag}); op != nil {
			c.repostMatching(key{p.id, f.Tag})
		} else {
			c.showDeclined(p, f.Tag, &e, first)
		}
	}
	if op != nil && (op.tag != AnyTag || first) {
		m.unpost(op)
		m.accept(op, p, f.Tag, &e)
		m.consumed(p, 0, flagShort)
	} else {
		m.emit(p, Frame{Kind: Decline, ID: f.ID})
	}
	m.queueIfStarved(p)
	return nil
}
