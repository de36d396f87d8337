package match

// probes are a channel's open probes, and what they have found out for Peek (rule 10).
type probes struct {
	// probing has one probe for each caller of Probe, and the standing probes: those ask starved senders on behalf of Peek,
	// which cannot wait for the answer.
	probing queue[Op]
	peeked  bool // Peek has missed while a sender was stalled, so declined messages are worth remembering
	// The remembered messages that were the first of the channel at their senders, and the others.
	heldFirst, heldLater queue[heldMessage]
	remembered           int // in both
}

// heldMessage is what this rank remembers of a message that it was offered and declined.
type heldMessage struct {
	item[heldMessage]
	cacheEntry
	envelope
	channel *Channel
	first   bool
}

// Probe starts an operation that finishes when a receive with the same arguments would find a message.
func (c *Channel) Probe(elem, rank, tag int) *Op {
	op := c.look(elem, rank, tag)
	if op.Finished == 0 {
		c.startProbing(op)
	}
	return op
}

// look opens a probe, and finishes it if the queue or a failure answers it.
func (c *Channel) look(elem, rank, tag int) *Op {
	m := c.machine
	op := c.openPattern(Buffer{Elem: elem}, rank, tag)
	if msg, err := c.search(op); msg != nil {
		m.finish(op, op.describe(m.peers[msg.from], msg.tag, &msg.envelope))
	} else if err != nil {
		m.finish(op, err)
	}
	return op
}

func (c *Channel) startProbing(op *Op) {
	op.state = probing
	c.probing.add(&op.item)
	c.machine.startAsking(op)
}

// Iprobe is a probe that does not wait. Repeated, it finds in the end even a message that its sender holds.
func (c *Channel) Iprobe(elem, rank, tag int) (status Status, found bool, err error) {
	m := c.machine
	op := c.look(elem, rank, tag)
	if op.Finished != 0 {
		status, err = op.Status, op.Err
		m.Release(op)
		return status, err == nil, err
	}
	if held := c.recall(op.key); held != nil {
		err = op.describe(m.peers[held.from], held.tag, &held.envelope)
		status, found = op.Status, err == nil
	} else if m.stalledPeers > 0 && (op.peer == nil || op.peer.stalled) {
		c.peeked = true
		if c.probing.lookup(op.key, byBoth) == nil {
			c.stand(op)
			return Status{}, false, nil
		}
	}
	m.finish(op, nil)
	m.Release(op)
	return status, found, err
}

func (c *Channel) stand(op *Op) {
	m := c.machine
	if m.standing.full() {
		m.Withdraw(m.standing.victim(), ErrCancelled)
	}
	op.standing = true
	m.standing.add(op)
	c.startProbing(op)
}

func (c *Channel) endProbe(op *Op, err error) {
	m := c.machine
	m.stopAsking(op)
	c.probing.drop(&op.item)
	m.finish(op, err)
	if op.standing {
		m.standing.remove(op)
		m.Release(op)
	}
}

// show ends the probes that may report a message which no receive matches.
// For any tag, it must be the first of its channel that the sender has.
func (c *Channel) show(p *peer, tag int32, e *envelope, first bool) {
	for s := range shapes {
		if s&byTag == 0 && !first {
			continue
		}
		pattern := key{p.id, tag}.widen(s)
		for it := c.probing.lookup(pattern, byBoth); it != nil; it = c.probing.lookup(pattern, byBoth) {
			c.endProbe(it.owner, it.owner.describe(p, tag, e))
		}
	}
}

func (c *Channel) showDeclined(p *peer, tag int32, e *envelope, first bool) {
	c.show(p, tag, e, first)
	if c.peeked {
		c.remember(&heldMessage{envelope: *e, channel: c, first: first}, key{p.id, tag})
	}
}

// repostMatching moves the probes that match a message, and were posted no later than upTo, behind all entries.
func (c *Channel) repostMatching(message key, upTo uint64) {
	if c.probing.head == nil {
		return
	}
	for s := range shapes {
		pattern := message.widen(s)
		candidates, via := c.probing.candidates(pattern, byBoth)
		for op := range candidates.all(via) {
			if op.key == pattern && op.order <= upTo {
				c.repost(op)
			}
		}
	}
}

func (c *Channel) repost(op *Op) {
	m := c.machine
	m.stopAsking(op)
	op.order = m.tick()
	m.listFor(op).add(op)
	m.rouse()
}

func (h *heldMessage) queue() *queue[heldMessage] {
	if h.first {
		return &h.channel.heldFirst
	}
	return &h.channel.heldLater
}

func (c *Channel) remember(held *heldMessage, k key) {
	m := c.machine
	c.forgetMatchedBy(k)
	if m.remembered.full() {
		m.remembered.victim().forget()
	}
	held.key, held.owner = k, held
	held.queue().add(&held.item)
	m.remembered.add(held)
	c.remembered++
}

// recall returns a remembered message that a probe for the pattern may report, or nil.
func (c *Channel) recall(pattern key) *heldMessage {
	held := c.heldFirst.firstMatchedBy(pattern)
	if held == nil && pattern.tag != AnyTag {
		return c.heldLater.firstMatchedBy(pattern)
	}
	return held
}

// forget drops a message that may be gone. The next Peek for it asks anew.
func (h *heldMessage) forget() {
	h.queue().drop(&h.item)
	h.channel.machine.remembered.remove(h)
	h.channel.remembered--
}

func (c *Channel) forgetMatchedBy(pattern key) {
	for _, q := range [...]*queue[heldMessage]{&c.heldFirst, &c.heldLater} {
		for held := q.firstMatchedBy(pattern); held != nil; held = q.firstMatchedBy(pattern) {
			held.forget()
		}
	}
}

func (c *Channel) forgetWithdrawn(k key, id uint64) {
	if held := c.recall(k); held != nil && held.id == id {
		held.forget()
	}
}
