package transport

// The commonest receive is of the very next frame from a neighbour, with nothing else afoot. A shortcut takes that
// straight from the ring, with no operation and no queue. Whatever else turns up is left for the ordinary way.
const (
	// shortcutLooks take about as long as a neighbour's answer.
	shortcutLooks = 4096
	// shortcutsInARow bounds how long all other traffic is neglected.
	shortcutsInARow = 64
)

func (e *Endpoint) mayShortcut() bool {
	e.shortcuts++
	return !e.closed && !e.driving && e.shortcuts%shortcutsInARow != 0
}

// recvNow reports whether the shortcut has done a receive.
func (c *Channel) recvNow(buf Buffer, src, tag int, status *Status) bool {
	if uint(src) >= uint(c.size) || uint(tag) > MaxTag && tag != AnyTag || !c.endpoint.mayShortcut() {
		return false
	}
	looks := shortcutLooks
	if c.endpoint.crowded() {
		looks = 1
	}
	return c.takeNext(buf, src, tag, looks, status)
}

// recvReady is the shortcut of a receive that does not wait. It first serves the earlier ones, so that a stream catches up.
func (c *Channel) recvReady(buf Buffer, src, tag int, status *Status) bool {
	e, peer := c.endpoint, c.channel.Peer(src)
	return e.isLocal(peer) && e.node.Serve(e.machine, peer) && c.takeNext(buf, src, tag, 1, status)
}

// takeNext reports whether it has received the next frame.
func (c *Channel) takeNext(buf Buffer, src, tag, looks int, status *Status) bool {
	e := c.endpoint
	peer, ok := c.channel.CanBypassQueue(src)
	if !ok || !e.isLocal(peer) {
		return false
	}
	f, payload := e.node.Next(peer, looks)
	if f == nil || !c.channel.TryRecvDirect(buf, src, tag, f, payload, status) {
		return false
	}
	e.polled = true
	e.node.Skip(peer)
	showMessage(c.lane)
	return true
}
