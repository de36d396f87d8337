package match

import (
	"math"
	"slices"
)

// Close closes this rank's side of the channel. Its operations fail with ErrClosed, its unexpected messages and all
// that arrive later are dropped, and the peers that have sent Watch are told.
func (c *Channel) Close() {
	if c.closed {
		return
	}
	m := c.machine
	c.closed = true
	for op := range c.unfinished.all(viaUnfinished) {
		m.Withdraw(op, ErrClosed)
	}
	for msg := range c.unexpected.all(byOrder) {
		c.dropUnexpected(msg)
	}
	c.uncacheMatching(key{AnySource, AnyTag})
	for _, watcher := range c.watchers {
		m.sendControl(watcher.peer, Frame{Kind: Closed, Channel: watcher.channel})
	}
	c.watchers = nil
}

// Close closes all of a group's channels.
func (g *Group) Close() {
	m := g.machine
	if m.groups[g.id] != g {
		return
	}
	for _, c := range g.channels {
		if c != nil {
			c.Close()
		}
	}
	delete(m.groups, g.id)
	m.recent[int(g.id)%len(m.recent)] = nil
}

// Close closes every group.
func (m *Machine) Close() {
	for _, g := range m.groups {
		g.Close()
	}
}

// Retire marks the group's channels, except those in keep, to be closed by CloseRetired. Retiring the world retires
// every group.
func (g *Group) Retire(keep []*Channel) { g.retired, g.keptOpen = true, keep }

// CloseRetired closes the retired channels that have no unfinished send. The other retired channels are draining, and
// each call tells their watchers so. Otherwise a send that nobody receives would keep the channel open, and a watcher
// would wait forever for a message that will never be sent.
func (m *Machine) CloseRetired() {
	world := m.World()
	for c := range m.channels {
		if !c.group.retired && !world.retired {
			continue
		}
		if slices.Contains(c.group.keptOpen, c) {
			continue
		}
		if c.hasSends() {
			c.announceDraining()
		} else {
			c.Close()
		}
	}
}

func (c *Channel) hasSends() bool {
	for op := range c.unfinished.all(viaUnfinished) {
		if op.state.sending() {
			return true
		}
	}
	return false
}

func (c *Channel) announceDraining() {
	for _, watcher := range c.watchers {
		if watcher.peer.queueHead != nil { // the link is full, and repeated frames must not pile up in the send queue
			continue
		}
		f := Frame{Kind: Closed, Flags: flagDraining, Channel: watcher.channel}
		if watcher.peer.held.head == nil {
			f.Flags |= flagEmpty
		}
		c.machine.sendControl(watcher.peer, f)
	}
}

// remoteEnd is what a peer has reported about its side of a channel. The zero value means that the side is open.
type remoteEnd struct {
	closed, draining bool
	// answered is the order of the last receive or probe for which a draining peer is known to hold no message.
	answered uint64
}

// rulesOut reports whether the peer will never match the operation.
func (end remoteEnd) rulesOut(op *Op) bool {
	switch {
	case !end.draining:
		return end.closed
	case op.state == held || op.state.awaitsReceive():
		return true
	default:
		return (op.state == finished || op.state == posted || op.state == probing) && op.order <= end.answered
	}
}

// FailOnPeerClose marks an operation on which a caller is blocked, so that it fails if its peer closes the channel.
// Only operations on lane 0 need the mark; see Channel.
func (m *Machine) FailOnPeerClose(op *Op) {
	if op.state == finished || op.failOnPeerClose {
		return
	}
	op.failOnPeerClose = true
	m.noteAwaited(op)
	m.failIfImpossible(op)
}

// StopFailingOnPeerClose undoes Machine.FailOnPeerClose, for a caller that has stopped waiting.
func (op *Op) StopFailingOnPeerClose() { op.failOnPeerClose = false }

// PeerClosed reports whether an unfinished operation waits only for peers that have closed the channel.
func (op *Op) PeerClosed() bool {
	if op.peer == nil {
		return op.state != finished && op.channel.allSendersClosed(op)
	}
	return op.channel.watching[op.peer.id].rulesOut(op)
}

// SubscribeToClose sends Watch to the peers that operations wait for, so that they report when they close the channel.
// The caller uses it only once a wait has grown long, so that short waits cost no extra frames.
func (m *Machine) SubscribeToClose() {
	for c := range m.channels {
		c.watchNewPeers(m.watchedUpTo)
	}
	m.watchedUpTo = m.clock
	for _, op := range m.pruneAwaited() {
		if c := op.channel; op.peer == nil && op.failOnPeerClose && c.group.Failed() != nil && !c.watchingAll {
			c.watchingAll = true
			for rank := range c.group.size {
				c.watch(rank)
			}
		}
	}
}

// watchNewPeers watches the peers of the operations that were started after the clock read since.
func (c *Channel) watchNewPeers(since uint64) {
	if c.unfinished.head == nil {
		return
	}
	for it := c.unfinished.tail(viaUnfinished); it.order > since; it = it.links[viaUnfinished].prev {
		if p := it.owner.peer; p != nil {
			c.watch(c.rankOf(p))
		}
		if it == c.unfinished.head {
			return
		}
	}
}

// watch sends Watch to a member, once for each channel.
func (c *Channel) watch(rank int) {
	m, member := c.machine, c.group.Member(rank)
	if _, asked := c.watching[member.Peer]; asked || member.Peer == m.self {
		return
	}
	if c.watching == nil {
		c.watching = map[int32]remoteEnd{}
	}
	c.watching[member.Peer] = remoteEnd{}
	m.sendControl(m.peer(member.Peer), Frame{Kind: Watch, Channel: c.number(member.ID), ID: uint64(c.number(c.group.id))})
}

// onWatch registers a watcher, or replies at once if the channel is already closed.
func (m *Machine) onWatch(p *peer, f *Frame) {
	if c := m.channel(f.Channel); c != nil {
		c.watchers = append(c.watchers, channelAtPeer{p, uint32(f.ID)})
	} else {
		m.sendControl(p, Frame{Kind: Closed, Channel: uint32(f.ID)})
	}
}

// onClosed records that a peer has closed or is draining a channel, and fails the operations that it will never match.
func (m *Machine) onClosed(p *peer, f *Frame) {
	c := m.channel(f.Channel)
	if c == nil || c.watching == nil {
		return
	}
	end := remoteEnd{closed: f.Flags&flagDraining == 0, draining: f.Flags&flagDraining != 0}
	if f.Flags&flagEmpty != 0 || !p.stalled {
		end.answered = math.MaxUint64
	} else if !p.unlisted && len(p.listed) == 0 {
		end.answered = p.queryCursor
	}
	c.watching[p.id] = end
	c.anyPeerClosed = true
	for op := range c.unfinished.all(viaUnfinished) {
		if (op.peer == p || op.peer == nil) && end.rulesOut(op) {
			op.wake() // a caller that waits for several operations must check them again
			m.failIfImpossible(op)
		}
	}
}
