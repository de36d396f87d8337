package match

import (
	"math"
	"slices"
)

// Close ends this rank's part in a channel: its operations fail, and what is sent to it is dropped.
func (c *Channel) Close() {
	if c.closed {
		return
	}
	m := c.machine
	c.closed = true
	for op := range c.unfinished.all(viaOpen) {
		m.Withdraw(op, ErrClosed)
	}
	for msg := range c.unexpected.all(byOrder) {
		c.unexpected.drop(&msg.item)
		m.discard(msg)
	}
	c.forgetMatchedBy(key{AnySource, AnyTag})
	for _, watcher := range c.watchers {
		m.emit(watcher.peer, Frame{Kind: Closed, Channel: watcher.channel})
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

// Retire marks a group's channels for CloseRetired, but for those to keep. Retiring the world retires every group.
func (g *Group) Retire(keep []*Channel) { g.retired, g.kept = true, keep }

// CloseRetired closes the retired channels that have no send under way. The others are draining, which their watchers
// are told at each call: a message that nobody receives must not keep them waiting for one that will never be sent.
func (m *Machine) CloseRetired() {
	world := m.World()
	for c := range m.channels {
		if !c.group.retired && !world.retired {
			continue
		}
		if slices.Contains(c.group.kept, c) {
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
	for op := range c.unfinished.all(viaOpen) {
		if op.state.sending() {
			return true
		}
	}
	return false
}

func (c *Channel) announceDraining() {
	for _, watcher := range c.watchers {
		if watcher.peer.first != nil { // repeats must not pile up before a full link
			continue
		}
		f := Frame{Kind: Closed, Flags: flagDraining, Channel: watcher.channel}
		if watcher.peer.held.head == nil {
			f.Flags |= flagEmpty
		}
		c.machine.emit(watcher.peer, f)
	}
}

// remoteEnd is what a peer has said of its side of a channel. The zero value is an open one.
type remoteEnd struct {
	closed, draining bool
	// answered is the order of the last receive or probe for which a draining peer is known to hold no message.
	answered uint64
}

// rulesOut reports whether the peer will never do its part in an operation.
func (end remoteEnd) rulesOut(op *Op) bool {
	switch {
	case !end.draining:
		return end.closed
	case op.state == held || op.state == announced:
		return true
	default:
		return (op.state == finished || op.state == posted || op.state == probing) && op.order <= end.answered
	}
}

// FailOnPeerClose marks an operation for which a caller is blocked, so that it fails if its peer closes the channel.
func (m *Machine) FailOnPeerClose(op *Op) {
	if op.state == finished || op.insistent {
		return
	}
	op.insistent = true
	m.noteAwaited(op)
	m.failIfHopeless(op)
}

// StopFailingOnPeerClose undoes Insist, when the caller has stopped waiting.
func (op *Op) StopFailingOnPeerClose() { op.insistent = false }

// PeerClosed reports whether an unfinished operation waits only for peers that have closed the channel.
func (op *Op) PeerClosed() bool {
	if op.peer == nil {
		return op.state != finished && op.channel.isDeserted(op)
	}
	return op.channel.watching[op.peer.id].rulesOut(op)
}

// SubscribeToClose asks the peers that operations wait for to say when they close the channel.
// It is for waits that have grown long, so that others cost nothing.
func (m *Machine) SubscribeToClose() {
	for c := range m.channels {
		c.watchNewPeers(m.watchedUpTo)
	}
	m.watchedUpTo = m.clock
	for _, op := range m.pruneAwaited() {
		if c := op.channel; op.peer == nil && op.insistent && c.group.Failed() != nil && !c.watchingAll {
			c.watchingAll = true
			for rank := range c.group.size {
				c.watch(rank)
			}
		}
	}
}

// watchNewPeers watches the peers of the operations that were opened after a reading of the clock.
func (c *Channel) watchNewPeers(since uint64) {
	if c.unfinished.head == nil {
		return
	}
	for it := c.unfinished.tail(viaOpen); it.order > since; it = it.links[viaOpen].prev {
		if p := it.owner.peer; p != nil {
			c.watch(c.rankOf(p))
		}
		if it == c.unfinished.head {
			return
		}
	}
}

func (c *Channel) watch(rank int) {
	m, member := c.machine, c.group.Member(rank)
	if _, asked := c.watching[member.Peer]; asked || member.Peer == m.self {
		return
	}
	if c.watching == nil {
		c.watching = map[int32]remoteEnd{}
	}
	c.watching[member.Peer] = remoteEnd{}
	m.emit(m.peer(member.Peer), Frame{Kind: Watch, Channel: c.number(member.ID), ID: uint64(c.number(c.group.id))})
}

func (m *Machine) onWatch(p *peer, f *Frame) {
	if c := m.channel(f.Channel); c != nil {
		c.watchers = append(c.watchers, channelAtPeer{p, uint32(f.ID)})
	} else {
		m.emit(p, Frame{Kind: Closed, Channel: uint32(f.ID)})
	}
}

func (m *Machine) onClosed(p *peer, f *Frame) {
	c := m.channel(f.Channel)
	if c == nil || c.watching == nil {
		return
	}
	end := remoteEnd{closed: f.Flags&flagDraining == 0, draining: f.Flags&flagDraining != 0}
	if f.Flags&flagEmpty != 0 || !p.stalled {
		end.answered = math.MaxUint64
	} else if !p.unlisted && len(p.listed) == 0 {
		end.answered = p.answered
	}
	c.watching[p.id], c.anyLeft = end, true
	for op := range c.unfinished.all(viaOpen) {
		if (op.peer == p || op.peer == nil) && end.rulesOut(op) {
			op.wake() // its caller may now have nothing left to hope for
			m.failIfHopeless(op)
		}
	}
}
