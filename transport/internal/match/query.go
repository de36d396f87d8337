package match

import (
	"math"
	"slices"
)

// This file is the receiver's side of the query protocol. A sender that is out of credit holds its messages and sends
// Stalled. The receiver then sends a Want with the patterns of its posted receives and probes, called entries here,
// and the sender replies with an Offer or a None. So a receive finds its message even when the budget is full.

// queryState is what this rank knows about the messages that one sender holds.
type queryState struct {
	posted  postedList // the posted receives and probes that name this sender
	stalled bool       // the sender has sent Stalled, and has not said since that it holds nothing

	// queryCursor is the order of the last entry for which the sender has replied None. If a held message matches such
	// an entry, either its key is in listed, or the sender has yet to list it. In the second case unlisted is set or a
	// Stalled is in flight (rule 8).
	queryCursor uint64
	listed      []key
	unlisted    bool
	listings    int  // how many Nones in a row have left messages unlisted
	offered     bool // the last reply was an Offer

	pendingCursor uint64 // the next queryCursor if the Want in flight gets a None; 0 if no Want is in flight
	pendingListed int    // how many keys of listed the Want in flight covers
	wantPayload   []byte // the payload of the last Want

	namedBookmark, wildcardBookmark bookmark // where queryCursor last fell in posted and in Machine.wildcards

	inToQuery, inFullyQueried bool // the peer is in Machine.toQuery, or in Machine.fullyQueried
}

// postedList holds posted receives and probes of all channels, in the order in which they were posted.
type postedList struct {
	chain[Op]
	length int
}

func (l *postedList) add(op *Op) {
	l.push(&op.item, viaPosted)
	l.length++
}

func (l *postedList) drop(op *Op) {
	l.remove(&op.item, viaPosted)
	l.length--
}

// needsQuery reports whether only a Want can bring a message from the sender: it is stalled, has no credit, and has no
// Want to answer (rule 7).
func (p *peer) needsQuery() bool { return p.stalled && p.pendingCursor == 0 && p.outstanding() == 0 }

// scheduleQuery makes a later Advance query the sender, if the sender needs that.
func (m *Machine) scheduleQuery(p *peer) {
	if p.needsQuery() && !p.inToQuery {
		p.inToQuery = true
		m.toQuery = append(m.toQuery, p)
	}
}

// queryNextPeer works through toQuery until it has sent one sender a Want or a Grant, and reports whether it has.
func (m *Machine) queryNextPeer() bool {
	for len(m.toQuery) > 0 {
		p := m.toQuery[0]
		m.toQuery = m.toQuery[1:]
		p.inToQuery = false
		if !p.needsQuery() {
			continue
		}
		m.query(p)
		if !p.needsQuery() {
			return true
		}
	}
	return false
}

func (m *Machine) postedListOf(op *Op) *postedList {
	if op.from == AnySource {
		return &m.wildcards
	}
	return &op.peer.posted
}

// addPosted records a receive or probe that found no unexpected message, and queries the senders that may hold one.
func (m *Machine) addPosted(op *Op) {
	m.postedListOf(op).add(op)
	if op.from == AnySource {
		m.rescheduleQueries()
	} else if op.peer.needsQuery() {
		m.query(op.peer)
	}
}

func (m *Machine) removePosted(op *Op) { m.postedListOf(op).drop(op) }

// rescheduleQueries schedules the senders that had been asked about every entry, because there is now a new one.
func (m *Machine) rescheduleQueries() {
	for _, p := range m.fullyQueried {
		p.inFullyQueried = false
		m.scheduleQuery(p)
	}
	m.fullyQueried = m.fullyQueried[:0]
}

// query sends a Want to a sender that needs a query, or a Grant instead if any credit is free (rule 7). If there is
// nothing to ask about, it moves the sender to fullyQueried.
func (m *Machine) query(p *peer) {
	if m.rewindIsCheaper(p) {
		p.queryCursor, p.listings = 0, 0
	}
	p.wantPayload = p.wantPayload[:0]
	m.wantListed(p)
	entries := m.pastCursor(p)
	for it := entries.peek(); it != nil && !p.mayMatch(it); it = entries.peek() {
		p.queryCursor = it.order
		entries.skip(it)
	}
	fresh := !p.cursorHasPassed(&p.posted) && !p.cursorHasPassed(&m.wildcards)
	listingDue := p.unlisted && !fresh
	if entries.peek() == nil && len(p.listed) == 0 && !listingDue {
		if !p.inFullyQueried {
			p.inFullyQueried = true
			m.fullyQueried = append(m.fullyQueried, p)
		}
		return
	}
	m.grant(p)
	if !p.needsQuery() {
		return
	}
	p.pendingCursor, p.pendingListed = p.queryCursor, len(p.listed)
	if !listingDue || !p.offered { // after an Offer, let the sender list its keys before asking about new entries (rule 8)
		p.wantNext(entries, m.tuning.wantBatch)
	}
	m.header = Frame{Kind: Want, Size: uint64(len(p.wantPayload))}
	if fresh {
		m.header.Flags = flagFresh
	}
	m.writeOrQueue(p, p.wantPayload, nil)
}

// rewindIsCheaper reports whether asking about all entries again would take no more Wants than the sender's listing
// has taken so far. If the entries need several Wants, the cursor must also be at the end. Otherwise the last entries
// might never be asked about.
func (m *Machine) rewindIsCheaper(p *peer) bool {
	open, batch := p.posted.length+m.wildcards.length, m.tuning.wantBatch
	if !p.unlisted || open > (p.listings+1)*batch {
		return false
	}
	next := m.pastCursor(p)
	return open <= batch || next.peek() == nil
}

// wantListed adds to the Want the earliest receive for each listed key, if the cursor has passed that receive, and
// drops the other keys. It reposts the matching probes that the cursor has passed, so that they are asked about again.
func (m *Machine) wantListed(p *peer) {
	kept := p.listed[:0]
	for _, k := range p.listed {
		c := m.channel(uint32(k.from))
		if c == nil {
			continue
		}
		message := key{p.id, k.tag}
		c.repostMatching(message, p.queryCursor)
		if op := c.posted.firstMatching(message); op != nil && op.order <= p.queryCursor {
			p.want(op)
			kept = append(kept, k)
		}
	}
	p.listed = kept
}

// wantNext adds to the Want those of the next batch entries that could match a message from the sender.
func (p *peer) wantNext(next postedIter, batch int) {
	for it := next.peek(); it != nil && batch > 0; it, batch = next.peek(), batch-1 {
		if p.mayMatch(it) {
			p.want(it.owner)
		}
		p.pendingCursor = it.order
		next.skip(it)
	}
}

// want adds the pattern of one receive or probe to the Want.
func (p *peer) want(op *Op) {
	c := op.channel
	p.wantPayload = appendKey(p.wantPayload, key{int32(c.number(c.group.id)), op.tag})
}

// cursorHasPassed reports whether the query cursor has passed any entry of the list.
func (p *peer) cursorHasPassed(c *postedList) bool {
	return c.head != nil && c.head.order <= p.queryCursor
}

// mayMatch reports false for a wildcard in a group of which the peer is no member.
func (p *peer) mayMatch(entry *item[Op]) bool {
	if entry.from != AnySource {
		return true
	}
	_, member := entry.owner.channel.group.RankOf(p.id)
	return member
}

// postedIter merges the wildcards and the entries that name one sender, in the order in which they were posted.
type postedIter struct{ named, wild *item[Op] }

// pastCursor returns an iterator over the entries that the sender has not been asked about.
func (m *Machine) pastCursor(p *peer) postedIter {
	return postedIter{p.namedBookmark.firstAfter(&p.posted, p.queryCursor), p.wildcardBookmark.firstAfter(&m.wildcards, p.queryCursor)}
}

// bookmark remembers an entry that the query cursor has passed. Without it, every Want would start by walking over all
// such entries.
type bookmark struct {
	op    *Op
	order uint64 // op.order when the bookmark was set; it differs once op is reposted or reused
}

// firstAfter returns the first entry that was posted after order, or nil, and moves the bookmark to just before it. It
// searches from the bookmark and from the tail at once, because the entry is usually near one of them.
func (b *bookmark) firstAfter(c *postedList, order uint64) *item[Op] {
	front := c.head
	if op := b.op; op != nil && op.order == b.order && b.order <= order && (op.state == posted || op.state == probing) {
		front = &op.item
	}
	if front == nil || front.order > order {
		return front
	}
	back := c.tail(viaPosted)
	for ; back.order > order; back = back.links[viaPosted].prev {
		next := front.links[viaPosted].next
		if next.order > order {
			back = front
			break
		}
		front = next
	}
	*b = bookmark{back.owner, back.order}
	return back.links[viaPosted].next
}

func (e *postedIter) peek() *item[Op] {
	if e.wild == nil || e.named != nil && e.named.order < e.wild.order {
		return e.named
	}
	return e.wild
}

func (e *postedIter) skip(it *item[Op]) {
	if it == e.named {
		e.named = it.links[viaPosted].next
	} else {
		e.wild = it.links[viaPosted].next
	}
}

// onStalled records that a sender is out of credit, and the key of the first message that it holds.
func (m *Machine) onStalled(p *peer, f *Frame) error {
	if p.unlisted || int32(f.Channel) < 0 || f.Tag < 0 {
		return protocolError(f, "a bad or repeated stall")
	}
	if !p.stalled {
		p.stalled = true
		m.stalledPeers++
	}
	p.listed, p.unlisted = append(p.listed, key{int32(f.Channel), f.Tag}), true
	m.scheduleQuery(p)
	return nil
}

func (m *Machine) clearStall(p *peer) {
	if p.stalled {
		m.stalledPeers--
	}
	p.stalled, p.listed, p.unlisted = false, p.listed[:0], false
}

// onNone moves the query cursor past the entries of the last Want, and records the keys that the sender lists.
func (m *Machine) onNone(p *peer, listing []byte, flags Flags) {
	p.queryCursor, p.pendingCursor, p.offered = p.pendingCursor, 0, false
	p.listed = slices.AppendSeq(slices.Delete(p.listed, 0, p.pendingListed), keysOf(listing))
	p.unlisted = flags&flagUnlisted != 0
	if p.unlisted {
		p.listings++
	} else {
		p.listings = 0
	}
	if flags&flagEmpty != 0 {
		m.clearStall(p)
	}
	m.scheduleQuery(p)
}

// onOffer gives the offered message to the earliest receive that matches it. It declines the message if there is no
// such receive, or if the message could overtake an earlier one (rule 9).
func (m *Machine) onOffer(p *peer, f *Frame) error {
	e, err := envelopeOf(f)
	if err != nil || p.pendingCursor == 0 {
		return protocolError(f, "a bad or unasked offer")
	}
	p.pendingCursor, p.offered = 0, true
	var op *Op
	first := f.Flags&flagFirst != 0
	if c := m.channel(f.Channel); c != nil {
		op = c.posted.firstMatching(key{p.id, f.Tag})
		if op != nil {
			c.repostMatching(key{p.id, f.Tag}, math.MaxUint64)
		} else {
			c.completeProbes(p, f.Tag, &e, first)
			c.cacheOffer(key{p.id, f.Tag}, e, first)
		}
	}
	if op != nil && (op.tag != AnyTag || first) {
		m.unpost(op)
		m.sendCTS(op, p, f.Tag, &e)
		m.creditReceived(p, 0, flagEagerSized)
	} else {
		m.sendControl(p, Frame{Kind: Decline, ID: f.ID})
	}
	m.scheduleQuery(p)
	return nil
}
