package match

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
)

// death is a member's failure, and its place in time among the queued messages.
type death struct {
	rank  int
	order uint64
}

// Fail ends all dealings with a peer, whose link has delivered all that it ever will.
// The whole messages that it sent can still be received.
func (m *Machine) Fail(peer int, reason string) {
	p := m.markGone(int32(peer))
	if p == nil {
		return
	}
	p.reason = reason
	m.failed = append(m.failed, p.id)
	for _, g := range m.groups {
		g.noteDeath(p.id)
	}
	m.endDealings(p)
}

// Finalized is Fail for a peer that has ended in good order. It counts as no death: the operations that need it
// get a RankLeftError, and so does a wildcard once no sender is left.
func (m *Machine) Finalized(peer int) {
	p := m.markGone(int32(peer))
	if p == nil {
		return
	}
	p.finalized, m.anyFinalized = true, true
	m.endDealings(p)
}

// markGone returns nil if the peer was gone already. It makes no link to one that it has not met.
func (m *Machine) markGone(id int32) *peer {
	if m.peers[id] == nil {
		m.peers[id] = &peer{id: id}
	}
	p := m.peers[id]
	if p.gone {
		return nil
	}
	p.gone = true
	return p
}

func (m *Machine) endDealings(p *peer) {
	for c := range m.channels {
		c.bury(p)
	}
	if p.stored != nil {
		m.discard(p.stored)
	}
	p.inbound, p.first = inbound{}, nil
	m.clearStall(p)
	unspent := p.outstanding()
	p.window, p.seen = 0, p.granted
	m.repay(p, unspent)
}

// Evict makes err the outcome of every operation that fails for a dead peer: it is this rank that the job has given up.
// The caller then gives every peer to Fail, this rank among them.
func (m *Machine) Evict(err error) { m.evicted = err }

func (c *Channel) bury(p *peer) {
	m := c.machine
	c.dropLastEnvelopes(p)
	rank, member := c.group.RankOf(p.id)
	if !member {
		return
	}
	c.forgetMatchedBy(key{p.id, AnyTag})
	told := p.finalized // which no wildcard need hear of
	for op := range c.unfinished.all(viaOpen) {
		if op.peer == p {
			told = told || op.from == AnySource
			m.Withdraw(op, c.failure(rank))
		}
	}
	for op := range c.unfinished.all(viaOpen) {
		if op.peer == nil && !op.standing && !told {
			told, op.Status.Source = true, rank
			m.Withdraw(op, c.failure(rank))
		} else if op.peer == nil {
			m.failIfHopeless(op)
		}
	}
	if !told {
		c.unreported = append(c.unreported, death{rank, m.tick()})
	}
}

// dropLastEnvelopes drops a dead peer's envelopes, but for those ahead of a whole message. Each of these stays
// to fail the receive that matches it, which would otherwise take the later message for the lost one.
func (c *Channel) dropLastEnvelopes(p *peer) {
	var lastWhole uint64
	for msg := range c.unexpected.all(byOrder) {
		if msg.from == p.id && msg.id == 0 {
			lastWhole = msg.order
		}
	}
	for msg := range c.unexpected.all(byOrder) {
		if msg.from == p.id && msg.order > lastWhole {
			c.unexpected.drop(&msg.item)
			c.machine.discard(msg)
		}
	}
}

func (c *Channel) failure(rank int) error {
	if c.machine.evicted != nil {
		return c.machine.evicted
	}
	p := c.machine.peers[c.group.Member(rank).Peer]
	if p.finalized {
		return &RankLeftError{Rank: rank}
	}
	return &RankFailedError{Rank: rank, Reason: p.reason}
}

func (c *Channel) noteEarlierDeaths() {
	for _, rank := range c.group.Failed() {
		c.unreported = append(c.unreported, death{rank, c.machine.tick()})
	}
}

// reportDeathBefore gives a sender's death, if it is unreported, the place of a message that was lost with it.
func (c *Channel) reportDeathBefore(lost *message) {
	rank, _ := c.group.RankOf(lost.from)
	for i, d := range c.unreported {
		if d.rank == rank {
			c.unreported[i].order = min(d.order, lost.order)
		}
	}
	slices.SortFunc(c.unreported, func(a, b death) int { return cmp.Compare(a.order, b.order) })
}

func (c *Channel) reportDeath(op *Op) error {
	op.Status.Source, c.unreported = c.unreported[0].rank, c.unreported[1:]
	return c.failure(op.Status.Source)
}

// Failed returns the ranks of the members that were known to be dead while the group was open, in rising order.
// The slice must not be changed. Unlike the rest of the machine, Failed and HasFailed are safe for concurrent use.
func (g *Group) Failed() []int {
	if dead := g.dead.Load(); dead != nil {
		return dead.ranks
	}
	return nil
}

// HasFailed reports whether a rank is among the Failed.
func (g *Group) HasFailed(rank int) bool {
	dead := g.dead.Load()
	return dead != nil && dead.byRank[rank].Load()
}

// deadMembers is a group's dead. Each death makes a new one, which shares byRank with the last.
type deadMembers struct {
	ranks  []int
	byRank []atomic.Bool
}

func (g *Group) noteDeath(peer int32) {
	rank, member := g.RankOf(peer)
	if !member {
		return
	}
	var dead deadMembers
	if last := g.dead.Load(); last != nil {
		dead = *last
	} else {
		dead.byRank = make([]atomic.Bool, g.size)
	}
	place, _ := slices.BinarySearch(dead.ranks, rank)
	if place < len(dead.ranks) {
		dead.ranks = slices.Clip(dead.ranks) // Insert then copies, and moves nothing under a reader
	}
	dead.ranks = slices.Insert(dead.ranks, place, rank)
	g.dead.Store(&dead)
	dead.byRank[rank].Store(true)
}

// reportPeerError calls OnPeerError if an operation's error is a peer's doing.
func (m *Machine) reportPeerError(op *Op, err error) {
	if m.onPeerError == nil || op.standing {
		return
	}
	if failed, ok := errors.AsType[*RankFailedError](err); ok {
		m.onPeerError(op.channel.Peer(failed.Rank), true)
		return
	}
	if left, ok := errors.AsType[*RankLeftError](err); ok {
		m.onPeerError(op.channel.Peer(left.Rank), false)
		return
	}
	// The machine gives the bare ErrCut for a peer's withdrawal. A caller that withdraws wraps it.
	if errors.Is(ErrCut, err) {
		m.onPeerError(int(op.peer.id), false)
	}
}

func (m *Machine) failIfHopeless(op *Op) {
	if err := op.channel.obstacle(op); err != nil {
		m.Withdraw(op, err)
	}
}

// obstacle returns the reason why an operation can never finish, or nil.
func (c *Channel) obstacle(op *Op) error {
	switch p := op.peer; {
	case c.closed:
		return ErrClosed
	case p == nil:
		return c.noSenderLeft(op)
	case p.gone:
		return c.failure(c.rankOf(p))
	case c.leftBy(p.id, op):
		return &RankLeftError{Rank: c.rankOf(p)}
	}
	return nil
}

func (c *Channel) leftBy(peer int32, op *Op) bool {
	return (c.lane != 0 || op.insistent) && c.watching != nil && c.watching[peer].rulesOut(op)
}

// noSenderLeft returns the error of a wildcard whose other members have all ended or left, or nil.
func (c *Channel) noSenderLeft(op *Op) error {
	m := c.machine
	if c.group.Failed() == nil && !m.anyFinalized {
		if op.insistent && c.isDeserted(op) {
			return &RankLeftError{Rank: (c.group.rank + 1) % c.group.size}
		}
		return nil
	}
	ended := -1
	for rank := range c.group.size {
		id := c.group.Member(rank).Peer
		if p := m.peers[id]; p != nil && p.gone {
			ended = rank
		} else if id != m.self && !c.leftBy(id, op) {
			return nil
		}
	}
	if dead := c.group.Failed(); dead != nil {
		return c.failure(dead[len(dead)-1])
	}
	if ended < 0 {
		return nil
	}
	return c.failure(ended)
}

func (p *peer) dead() bool { return p.gone && !p.finalized }
