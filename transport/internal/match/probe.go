package match

// probes holds a channel's posted probes, and the declined offers that Iprobe may report (rule 10).
type probes struct {
	// probing has one probe for each caller of Probe, and the background probes. A background probe queries stalled
	// senders on behalf of Iprobe, which cannot wait for the reply.
	probing       queue[Op]
	cacheDeclined bool // an Iprobe has missed while a sender was stalled, so declined offers are worth caching
	// declinedFirst has the cached offers that were their sender's first held message on the channel, and
	// declinedLater has the others. Only the former may be reported for AnyTag.
	declinedFirst, declinedLater queue[declinedOffer]
	declinedCount                int // the total of both queues
}

// declinedOffer is the envelope of a message that was offered and declined, and that its sender still holds.
type declinedOffer struct {
	item[declinedOffer]
	cacheEntry
	envelope
	channel *Channel
	first   bool
}

// Probe starts an operation that finishes when a receive with the same arguments would find a message.
func (c *Channel) Probe(elem, rank, tag int) *Op {
	op := c.newProbe(elem, rank, tag)
	if op.Finished == 0 {
		c.startProbing(op)
	}
	return op
}

// newProbe starts a probe operation, and finishes it at once if an unexpected message matches or it must fail.
func (c *Channel) newProbe(elem, rank, tag int) *Op {
	m := c.machine
	op := c.newRecv(Buffer{Elem: elem}, rank, tag)
	if msg, err := c.searchUnexpected(op); msg != nil {
		m.finish(op, op.setStatus(m.peers[msg.from], msg.tag, &msg.envelope))
	} else if err != nil {
		m.finish(op, err)
	}
	return op
}

func (c *Channel) startProbing(op *Op) {
	op.state = probing
	c.probing.add(&op.item)
	c.machine.addPosted(op)
}

// Iprobe is a probe that does not wait. If the message is held by its sender, the first call misses and starts a
// query, and a later call finds the message.
func (c *Channel) Iprobe(elem, rank, tag int) (status Status, found bool, err error) {
	m := c.machine
	op := c.newProbe(elem, rank, tag)
	if op.Finished != 0 {
		status, err = op.Status, op.Err
		m.Release(op)
		return status, err == nil, err
	}
	if offer := c.cachedOffer(op.key); offer != nil {
		err = op.setStatus(m.peers[offer.from], offer.tag, &offer.envelope)
		status, found = op.Status, err == nil
	} else if m.stalledPeers > 0 && (op.peer == nil || op.peer.stalled) {
		c.cacheDeclined = true
		if c.probing.lookup(op.key, byBoth) == nil {
			c.startBackgroundProbe(op)
			return Status{}, false, nil
		}
	}
	m.finish(op, nil)
	m.Release(op)
	return status, found, err
}

// startBackgroundProbe leaves the probe of an Iprobe posted, and evicts another one if the cache is full.
func (c *Channel) startBackgroundProbe(op *Op) {
	m := c.machine
	if m.backgroundProbes.full() {
		m.Withdraw(m.backgroundProbes.victim(), ErrCancelled)
	}
	op.background = true
	m.backgroundProbes.add(op)
	c.startProbing(op)
}

// endProbe finishes a posted probe. It also releases a background probe, which has no caller to do that.
func (c *Channel) endProbe(op *Op, err error) {
	m := c.machine
	m.removePosted(op)
	c.probing.drop(&op.item)
	m.finish(op, err)
	if op.background {
		m.backgroundProbes.remove(op)
		m.Release(op)
	}
}

// completeProbes finishes the probes that match a message which no posted receive matches. A probe for AnyTag finishes
// only if first is set, which says that the sender holds no earlier message on the channel.
func (c *Channel) completeProbes(p *peer, tag int32, e *envelope, first bool) {
	for s := range shapes {
		if s&byTag == 0 && !first {
			continue
		}
		pattern := key{p.id, tag}.widen(s)
		for it := c.probing.lookup(pattern, byBoth); it != nil; it = c.probing.lookup(pattern, byBoth) {
			c.endProbe(it.owner, it.owner.setStatus(p, tag, e))
		}
	}
}

// repostMatching moves the probes that match a message, and whose order is at most upTo, to the end of their
// postedList, so that senders are asked about them again.
func (c *Channel) repostMatching(message key, upTo uint64) {
	if c.probing.head == nil {
		return
	}
	m := c.machine
	for s := range shapes {
		pattern := message.widen(s)
		candidates, via := c.probing.candidates(pattern, byBoth)
		for op := range candidates.all(via) {
			if op.key == pattern && op.order <= upTo {
				m.removePosted(op)
				op.order = m.tick()
				m.postedListOf(op).add(op)
				m.rescheduleQueries()
			}
		}
	}
}

func (o *declinedOffer) queue() *queue[declinedOffer] {
	if o.first {
		return &o.channel.declinedFirst
	}
	return &o.channel.declinedLater
}

// cacheOffer records a declined offer for a later Iprobe, in place of any earlier one with the same key.
func (c *Channel) cacheOffer(k key, e envelope, first bool) {
	if !c.cacheDeclined {
		return
	}
	m, offer := c.machine, &declinedOffer{envelope: e, channel: c, first: first}
	c.uncacheMatching(k)
	if m.declinedOffers.full() {
		m.declinedOffers.victim().uncache()
	}
	offer.key, offer.owner = k, offer
	offer.queue().add(&offer.item)
	m.declinedOffers.add(offer)
	c.declinedCount++
}

// cachedOffer returns a declined offer that a probe for the pattern may report, or nil.
func (c *Channel) cachedOffer(pattern key) *declinedOffer {
	offer := c.declinedFirst.firstMatchedBy(pattern)
	if offer == nil && pattern.tag != AnyTag {
		return c.declinedLater.firstMatchedBy(pattern)
	}
	return offer
}

// uncache drops an offer whose message the sender may no longer hold. The next Iprobe for it queries the sender again.
func (o *declinedOffer) uncache() {
	o.queue().drop(&o.item)
	o.channel.machine.declinedOffers.remove(o)
	o.channel.declinedCount--
}

func (c *Channel) uncacheMatching(pattern key) {
	for _, q := range [...]*queue[declinedOffer]{&c.declinedFirst, &c.declinedLater} {
		for offer := q.firstMatchedBy(pattern); offer != nil; offer = q.firstMatchedBy(pattern) {
			offer.uncache()
		}
	}
}

// uncacheWithdrawn drops the cached offer of a send that was retracted or aborted.
func (c *Channel) uncacheWithdrawn(k key, id uint64) {
	if offer := c.cachedOffer(k); offer != nil && offer.id == id {
		offer.uncache()
	}
}
