package match

import "slices"

// probes are a channel's open probes (rule 10).
type probes struct {
	waiting []*Op // each for one caller of Probe
	// standing probes ask starved senders on behalf of Peek, which cannot wait for the answer.
	standing   map[key]*standingProbe
	remembered int // how many of them have seen a message
}

type standingProbe struct {
	op *Op
	// The held message that it has seen, if op.state is remembering.
	seen     key
	envelope envelope
}

const maxStandingProbes = 1024

// Probe starts an operation that finishes when a receive with the same arguments would find a message.
func (c *Channel) Probe(elem, rank, tag int) *Op {
	op := c.look(elem, rank, tag)
	if op.Finished == 0 {
		op.state = probing
		c.waiting = append(c.waiting, op)
		c.machine.startAsking(op)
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

// Peek is a probe that does not wait. Repeated, it finds in the end even a message that its sender holds.
func (c *Channel) Peek(elem, rank, tag int) (status Status, found bool, err error) {
	m := c.machine
	op := c.look(elem, rank, tag)
	if op.Finished != 0 {
		status, err = op.Status, op.Err
		m.Release(op)
		return status, err == nil, err
	}
	probe := c.standing[op.key]
	if probe == nil && m.stalledPeers > 0 {
		c.stand(op)
		return Status{}, false, nil
	}
	if probe != nil && probe.op.state == remembering {
		err = op.describe(m.peers[probe.seen.from], probe.seen.tag, &probe.envelope)
		status, found = op.Status, err == nil
	}
	m.finish(op, nil)
	m.Release(op)
	return status, found, err
}

func (c *Channel) stand(op *Op) {
	if c.standing == nil {
		c.standing = map[key]*standingProbe{}
	}
	if len(c.standing) == maxStandingProbes {
		// A map's order is random, as it must be here: a cycle of patterns would defeat any fixed one.
		for _, victim := range c.standing {
			c.machine.Withdraw(victim.op, ErrCancelled)
			break
		}
	}
	op.state, op.standing = probing, true
	c.standing[op.key] = &standingProbe{op: op}
	c.machine.startAsking(op)
}

func (c *Channel) endProbe(op *Op, err error) {
	if op.state == remembering {
		c.remembered--
	} else {
		c.machine.stopAsking(op)
	}
	if op.standing {
		delete(c.standing, op.key)
	} else {
		c.waiting = slices.DeleteFunc(c.waiting, func(other *Op) bool { return other == op })
	}
	c.machine.finish(op, err)
}

// sees reports whether a probe may report a message that no receive matches.
// For any tag, it must be the first of its channel that the sender has.
func (op *Op) sees(message key, first bool) bool {
	return op.state == probing && op.matches(message) && (op.tag != AnyTag || first)
}

func (c *Channel) showWaiting(p *peer, tag int32, e *envelope, first bool) {
	for i := len(c.waiting) - 1; i >= 0; i-- {
		if op := c.waiting[i]; op.sees(key{p.id, tag}, first) {
			c.endProbe(op, op.describe(p, tag, e))
		}
	}
}

func (c *Channel) showDeclined(p *peer, tag int32, e *envelope, first bool) {
	c.showWaiting(p, tag, e, first)
	offered := key{p.id, tag}
	for s := range shapes {
		if probe := c.standing[offered.widen(s)]; probe != nil && probe.op.sees(offered, first) {
			c.machine.stopAsking(probe.op)
			probe.op.state, probe.seen, probe.envelope = remembering, offered, *e
			c.remembered++
		}
	}
}

// repostMatching moves the probes for a message that a receive is after behind all receives.
func (c *Channel) repostMatching(offered key) {
	for _, op := range c.waiting {
		if op.matches(offered) {
			c.repost(op)
		}
	}
	for s := range shapes {
		if probe := c.standing[offered.widen(s)]; probe != nil && probe.op.state == probing {
			c.repost(probe.op)
		}
	}
}

func (c *Channel) repost(op *Op) {
	m := c.machine
	m.stopAsking(op)
	op.order = m.tick()
	m.chainFor(op).push(&op.item, viaAsking)
	m.rouse()
}

// forgetWhere drops the standing probes whose message may be gone. The next Peek posts them anew.
func (c *Channel) forgetWhere(gone func(*standingProbe) bool) {
	for _, probe := range c.standing {
		if probe.op.state == remembering && gone(probe) {
			c.endProbe(probe.op, ErrCancelled)
		}
	}
}

func (c *Channel) forgetMatchedBy(receive key) {
	c.forgetWhere(func(probe *standingProbe) bool { return receive.matches(probe.seen) })
}

func (c *Channel) forgetWithdrawn(p *peer, id uint64) {
	c.forgetWhere(func(probe *standingProbe) bool { return probe.seen.from == p.id && probe.envelope.id == id })
}
