package match

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
)

// failureEvent is a member's failure that no wildcard has reported yet. Its order places it among the unexpected
// messages.
type failureEvent struct {
	rank  int
	order uint64
}

// Fail records that a peer has failed, and fails the operations that need the peer. The peer's link must have
// delivered all the frames that it ever will. The messages whose sends have finished can still be received.
func (m *Machine) Fail(peer int, reason string) {
	p := m.markEnded(int32(peer))
	if p == nil {
		return
	}
	p.reason = reason
	m.failed = append(m.failed, p.id)
	for _, g := range m.groups {
		g.recordFailure(p.id)
	}
	m.cleanUpPeer(p)
}

// Finalized is like Fail for a peer that has ended normally, and does not count as a failure. The operations that need
// the peer get a RankLeftError, and so does a wildcard once no sender is left.
func (m *Machine) Finalized(peer int) {
	p := m.markEnded(int32(peer))
	if p == nil {
		return
	}
	p.finalized, m.anyFinalized = true, true
	m.cleanUpPeer(p)
}

// markEnded sets a peer's ended flag and returns the peer, or nil if the flag was already set. Unlike Machine.peer, it
// never connects.
func (m *Machine) markEnded(id int32) *peer {
	if m.peers[id] == nil {
		m.peers[id] = &peer{id: id}
	}
	p := m.peers[id]
	if p.ended {
		return nil
	}
	p.ended = true
	return p
}

// cleanUpPeer fails the operations that need an ended peer, drops its partial frames, and takes back its credit.
func (m *Machine) cleanUpPeer(p *peer) {
	for c := range m.channels {
		c.handlePeerEnd(p)
	}
	if p.stored != nil {
		m.discard(p.stored)
	}
	p.inbound, p.queueHead = inbound{}, nil
	m.clearStall(p)
	unspent := p.outstanding()
	p.window, p.seen = 0, p.granted
	m.creditDiscarded(p, unspent)
}

// Evict records that the rest of the job has evicted this rank. From now on, operations that fail because of an ended
// peer fail with err. The caller must then pass every peer to Fail, including this rank.
func (m *Machine) Evict(err error) { m.evicted = err }

// handlePeerEnd fails the channel's operations that need an ended peer. A failure is reported to exactly one wildcard
// on each channel: one that had matched the peer, else the first posted one, else a later one.
func (c *Channel) handlePeerEnd(p *peer) {
	m := c.machine
	c.dropTrailingLost(p)
	rank, member := c.group.RankOf(p.id)
	if !member {
		return
	}
	c.uncacheMatching(key{p.id, AnyTag})
	told := p.finalized // wildcards are not told about a peer that has finalized
	for op := range c.unfinished.all(viaUnfinished) {
		if op.peer == p {
			told = told || op.from == AnySource
			m.Withdraw(op, c.peerError(rank))
		}
	}
	for op := range c.unfinished.all(viaUnfinished) {
		if op.peer == nil && !op.background && !told {
			told, op.Status.Source = true, rank
			m.Withdraw(op, c.peerError(rank))
		} else if op.peer == nil {
			m.failIfImpossible(op)
		}
	}
	if !told {
		c.unreported = append(c.unreported, failureEvent{rank, m.tick()})
	}
}

// dropTrailingLost drops the messages that are lost with an ended peer, which are those with an id, if no message that
// can be received follows them. An earlier one stays in the unexpected queue to fail the receive that matches it.
// Otherwise that receive would silently get the later message in place of the lost one.
func (c *Channel) dropTrailingLost(p *peer) {
	var lastEager uint64
	for msg := range c.unexpected.all(byOrder) {
		if msg.from == p.id && !msg.needsSender() {
			lastEager = msg.order
		}
	}
	for msg := range c.unexpected.all(byOrder) {
		if msg.from == p.id && msg.order > lastEager {
			c.dropUnexpected(msg)
		}
	}
}

// peerError returns the error for an operation that needs a rank which has ended.
func (c *Channel) peerError(rank int) error {
	if c.machine.evicted != nil {
		return c.machine.evicted
	}
	p := c.machine.peers[c.group.Member(rank).Peer]
	if p.finalized {
		return &RankLeftError{Rank: rank}
	}
	return &RankFailedError{Rank: rank, Reason: p.reason}
}

// queueEarlierFailures makes a new channel report the failures that happened before it existed.
func (c *Channel) queueEarlierFailures() {
	for _, rank := range c.group.Failed() {
		c.unreported = append(c.unreported, failureEvent{rank, c.machine.tick()})
	}
}

// moveFailureBefore moves a sender's unreported failure forward to the place of a message that was lost with it.
func (c *Channel) moveFailureBefore(lost *message) {
	rank, _ := c.group.RankOf(lost.from)
	for i, d := range c.unreported {
		if d.rank == rank {
			c.unreported[i].order = min(d.order, lost.order)
		}
	}
	slices.SortFunc(c.unreported, func(a, b failureEvent) int { return cmp.Compare(a.order, b.order) })
}

// reportFailure takes the earliest unreported failure, and returns it as the error of a wildcard.
func (c *Channel) reportFailure(op *Op) error {
	op.Status.Source, c.unreported = c.unreported[0].rank, c.unreported[1:]
	return c.peerError(op.Status.Source)
}

// Failed returns the ranks of the members whose failure became known while the group was open, in ascending order. The
// caller must not change the slice. Unlike the rest of the machine, Failed and HasFailed are safe for concurrent use.
func (g *Group) Failed() []int {
	if failed := g.failed.Load(); failed != nil {
		return failed.ranks
	}
	return nil
}

// HasFailed reports whether Failed includes the rank.
func (g *Group) HasFailed(rank int) bool {
	failed := g.failed.Load()
	return failed != nil && failed.byRank[rank].Load()
}

// failedMembers is a snapshot of a group's failed ranks, for readers that hold no lock. Each failure publishes a new
// snapshot, which shares byRank with the previous one.
type failedMembers struct {
	ranks  []int
	byRank []atomic.Bool
}

func (g *Group) recordFailure(peer int32) {
	rank, member := g.RankOf(peer)
	if !member {
		return
	}
	var failed failedMembers
	if last := g.failed.Load(); last != nil {
		failed = *last
	} else {
		failed.byRank = make([]atomic.Bool, g.size)
	}
	place, _ := slices.BinarySearch(failed.ranks, rank)
	if place < len(failed.ranks) {
		failed.ranks = slices.Clip(failed.ranks) // makes Insert copy, since a reader may be using the old slice
	}
	failed.ranks = slices.Insert(failed.ranks, place, rank)
	g.failed.Store(&failed)
	failed.byRank[rank].Store(true)
}

// reportPeerError calls Config.OnPeerError if a peer caused the operation's error.
func (m *Machine) reportPeerError(op *Op, err error) {
	if m.onPeerError == nil || op.background || errors.Is(err, ErrCancelled) {
		return
	}
	if failed, ok := errors.AsType[*RankFailedError](err); ok {
		m.onPeerError(op.channel.Peer(failed.Rank), true)
	} else if left, ok := errors.AsType[*RankLeftError](err); ok {
		m.onPeerError(op.channel.Peer(left.Rank), false)
	} else if errors.Is(ErrCut, err) {
		// The arguments of Is are reversed to match only the bare ErrCut, which means that the peer withdrew.
		// A local caller that withdraws an operation wraps the error.
		m.onPeerError(int(op.peer.id), false)
	}
}

// failIfImpossible withdraws an operation that can never finish.
func (m *Machine) failIfImpossible(op *Op) {
	if err := op.channel.permanentError(op); err != nil {
		m.Withdraw(op, err)
	}
}

// permanentError returns the reason why an operation can never finish, or nil if it still can.
func (c *Channel) permanentError(op *Op) error {
	switch p := op.peer; {
	case c.closed:
		return ErrClosed
	case p == nil:
		return c.noSenderError(op)
	case p.ended:
		return c.peerError(c.rankOf(p))
	case c.closedBy(p.id, op):
		return &RankLeftError{Rank: c.rankOf(p)}
	}
	return nil
}

// closedBy reports whether the operation must fail because the peer has closed the channel.
func (c *Channel) closedBy(peer int32, op *Op) bool {
	return (c.lane != 0 || op.failOnPeerClose) && c.watching != nil && c.watching[peer].rulesOut(op)
}

// noSenderError returns the error for a wildcard if all other members have ended or closed the channel, or else nil.
func (c *Channel) noSenderError(op *Op) error {
	m := c.machine
	if c.group.Failed() == nil && !m.anyFinalized {
		if op.failOnPeerClose && c.allSendersClosed(op) {
			return &RankLeftError{Rank: (c.group.rank + 1) % c.group.size}
		}
		return nil
	}
	ended := -1
	for rank := range c.group.size {
		id := c.group.Member(rank).Peer
		if p := m.peers[id]; p != nil && p.ended {
			ended = rank
		} else if id != m.self && !c.closedBy(id, op) {
			return nil
		}
	}
	if failed := c.group.Failed(); failed != nil {
		return c.peerError(failed[len(failed)-1])
	}
	if ended < 0 {
		return nil
	}
	return c.peerError(ended)
}

func (p *peer) hasFailed() bool { return p.ended && !p.finalized }
