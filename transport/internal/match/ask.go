package match

import (
	"math"
	"slices"
)

// inquiry is what this rank knows about the messages that one sender holds back.
type inquiry struct {
	asking  entryList // open receives and probes that name this sender
	stalled bool

	// The cursor has passed the entries up to answered. A held message that matches one of them has its key in listed,
	// or else the sender has yet to list it, and then unlisted is set or a Stalled is on its way (rule 8).
	answered uint64
	listed   []key
	unlisted bool
	listings int  // how many answers in a row have left messages unlisted
	offered  bool // the last answer was an offer

	asked       uint64 // where the cursor goes if the Want that is out finds nothing, or 0
	askedListed int    // how many keys of listed that Want covers
	question    []byte // its payload

	inNamed, inWild bookmark // where answered fell in asking and in Machine.wildcards, when last sought

	inToAsk, inQuiet bool
}

// entryList is open receives and probes, in the order of their posting.
type entryList struct {
	chain[Op]
	length int
}

func (l *entryList) add(op *Op) {
	l.push(&op.item, viaAsking)
	l.length++
}

func (l *entryList) drop(op *Op) {
	l.remove(&op.item, viaAsking)
	l.length--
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

func (m *Machine) listFor(op *Op) *entryList {
	if op.from == AnySource {
		return &m.wildcards
	}
	return &op.peer.asking
}

// startAsking enters a receive or probe that found nothing in the queue.
func (m *Machine) startAsking(op *Op) {
	m.listFor(op).add(op)
	if op.from == AnySource {
		m.rouse()
	} else if op.peer.starved() {
		m.ask(op.peer)
	}
}

func (m *Machine) stopAsking(op *Op) { m.listFor(op).drop(op) }

// rouse lines up the starved senders that had answered everything, since there is a new entry to ask about.
func (m *Machine) rouse() {
	for _, p := range m.quiet {
		p.inQuiet = false
		m.queueIfStarved(p)
	}
	m.quiet = m.quiet[:0]
}

// ask sends a starved sender a question (rule 7), or credit if any is free.
func (m *Machine) ask(p *peer) {
	if m.rewindIsCheaper(p) {
		p.answered, p.listings = 0, 0
	}
	p.question = p.question[:0]
	m.askAboutListed(p)
	entries := m.unanswered(p)
	for it := entries.peek(); it != nil && !p.mayMatch(it); it = entries.peek() {
		p.answered = it.order
		entries.skip(it)
	}
	fresh := !p.hasPassed(&p.asking) && !p.hasPassed(&m.wildcards)
	listingDue := p.unlisted && !fresh
	if entries.peek() == nil && len(p.listed) == 0 && !listingDue {
		if !p.inQuiet {
			p.inQuiet = true
			m.quiet = append(m.quiet, p)
		}
		return
	}
	if m.grant(p); !p.starved() {
		return
	}
	p.asked, p.askedListed = p.answered, len(p.listed)
	if !listingDue || !p.offered { // rule 8
		p.askAboutNext(entries, m.tuning.wantBatch)
	}
	m.head = Frame{Kind: Want, Size: uint64(len(p.question))}
	if fresh {
		m.head.Flags = flagFresh
	}
	m.transmit(p, p.question, nil)
}

// rewindIsCheaper reports whether asking about all entries again takes no more questions than the sender's listing
// has taken so far. If it takes several, the cursor must be at the end, or the last entries might never have a turn.
func (m *Machine) rewindIsCheaper(p *peer) bool {
	open, batch := p.asking.length+m.wildcards.length, m.tuning.wantBatch
	if !p.unlisted || open > (p.listings+1)*batch {
		return false
	}
	next := m.unanswered(p)
	return open <= batch || next.peek() == nil
}

// askAboutListed adds to the question the earliest receive for each listed key, if the cursor has passed that receive,
// and drops the other keys. Passed probes go back in front of the cursor.
func (m *Machine) askAboutListed(p *peer) {
	kept := p.listed[:0]
	for _, k := range p.listed {
		c := m.channel(uint32(k.from))
		if c == nil {
			continue
		}
		message := key{p.id, k.tag}
		c.repostMatching(message, p.answered)
		if op := c.receives.firstMatching(message); op != nil && op.order <= p.answered {
			p.askAbout(op)
			kept = append(kept, k)
		}
	}
	p.listed = kept
}

// askAboutNext adds to the question those of the next entries that could match the sender.
func (p *peer) askAboutNext(next entries, batch int) {
	for it := next.peek(); it != nil && batch > 0; it, batch = next.peek(), batch-1 {
		if p.mayMatch(it) {
			p.askAbout(it.owner)
		}
		p.asked = it.order
		next.skip(it)
	}
}

func (p *peer) askAbout(op *Op) {
	c := op.channel
	p.question = appendKey(p.question, key{int32(c.number(c.group.id)), op.tag})
}

func (p *peer) hasPassed(c *entryList) bool { return c.head != nil && c.head.order <= p.answered }

// mayMatch reports false for a wildcard in a group of which the peer is no member.
func (p *peer) mayMatch(entry *item[Op]) bool {
	if entry.from != AnySource {
		return true
	}
	_, member := entry.owner.channel.group.RankOf(p.id)
	return member
}

// entries walks, in the order of posting, the wildcards and the receives and probes that name one sender.
type entries struct{ named, wild *item[Op] }

func (m *Machine) unanswered(p *peer) entries {
	return entries{p.inNamed.firstAfter(&p.asking, p.answered), p.inWild.firstAfter(&m.wildcards, p.answered)}
}

// bookmark is an entry that a sender has answered. Without it every question would walk past all such entries.
type bookmark struct {
	op    *Op
	order uint64 // the operation's at the time: it has another once it is reposted or reused
}

// firstAfter searches from the bookmark and from the back at once, since the place is usually near one of them.
func (b *bookmark) firstAfter(c *entryList, order uint64) *item[Op] {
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

func (m *Machine) onStalled(p *peer, f *Frame) error {
	if p.unlisted || int32(f.Channel) < 0 || f.Tag < 0 {
		return protocolError(f, "a bad or repeated stall")
	}
	if !p.stalled {
		p.stalled = true
		m.stalledPeers++
	}
	p.listed, p.unlisted = append(p.listed, key{int32(f.Channel), f.Tag}), true
	m.queueIfStarved(p)
	return nil
}

func (m *Machine) clearStall(p *peer) {
	if p.stalled {
		m.stalledPeers--
	}
	p.stalled, p.listed, p.unlisted = false, p.listed[:0], false
}

func (m *Machine) onNone(p *peer, listing []byte, flags Flags) {
	p.answered, p.asked, p.offered = p.asked, 0, false
	p.listed = slices.AppendSeq(slices.Delete(p.listed, 0, p.askedListed), keysOf(listing))
	p.unlisted = flags&flagUnlisted != 0
	if p.unlisted {
		p.listings++
	} else {
		p.listings = 0
	}
	if flags&flagEmpty != 0 {
		m.clearStall(p)
	}
	m.queueIfStarved(p)
}

// onOffer gives the message to the earliest receive that matches it, unless it could overtake another (rule 9).
func (m *Machine) onOffer(p *peer, f *Frame) error {
	e, err := envelopeOf(f)
	if err != nil || p.asked == 0 {
		return protocolError(f, "a bad or unasked offer")
	}
	p.asked, p.offered = 0, true
	var op *Op
	first := f.Flags&flagFirst != 0
	if c := m.channel(f.Channel); c != nil {
		if op = c.receives.firstMatching(key{p.id, f.Tag}); op != nil {
			c.repostMatching(key{p.id, f.Tag}, math.MaxUint64)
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
