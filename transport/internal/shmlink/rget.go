package shmlink

import "github.com/onecopy-hpc/onecopy/internal/size"

// This file implements match.Fetcher. A rank lists the messages that it has exposed in the table of transfers in its region.
// A message's place in the table follows from its id, so the RTS needs no more than that.
// If the place is taken, the message is not exposed, and takes the way of CTS and Data.
const (
	// Below minExposedSize, a round trip through the ring costs less than a system call.
	minExposedSize = 16 * size.KiB
	// maxExposedSize bounds the time for which a Fetch holds the engine's lock. A larger message has few round trips for its size.
	maxExposedSize = 4 * size.MiB
)

// exposure is the sender's side of an entry in its table of transfers.
type exposure struct {
	id   uint64 // 0 if the entry is not in use
	to   *writer
	data []byte
}

func (n *Node) transferOf(sender int, id uint64) *transfer {
	return &array[transfer](n.segment, n.transfersAt(sender), transfers)[id%transfers]
}

// Expose implements match.Fetcher.
func (w *writer) Expose(id uint64, data []byte) bool {
	exposed := len(data) >= minExposedSize && len(data) <= maxExposedSize && w.mayTransfer(data) && w.expose(id, data)
	if exposed {
		w.exposed++
	}
	return exposed
}

// expose offers data under an id, and reports false if the id's place in the table is taken.
func (w *writer) expose(id uint64, data []byte) bool {
	n := w.node
	if n.exposures == nil {
		n.exposures = new([transfers]exposure)
	}
	e, t := &n.exposures[id%transfers], n.transferOf(n.self, id)
	if e.id != 0 || t.isBeingRead() {
		return false
	}
	*e = exposure{id: id, to: w, data: data}
	n.offer(t, id, data)
	return true
}

// Unexpose implements match.Fetcher.
func (w *writer) Unexpose(id uint64) (fetched bool) {
	w.exposed--
	state := w.node.unexpose(id)
	w.cmaUnsupported = w.cmaUnsupported || state == unsupported
	return state == copied
}

// unexpose frees an entry of the table, and returns the final state of its transfer.
func (n *Node) unexpose(id uint64) uint64 {
	n.exposures[id%transfers] = exposure{}
	return n.transferOf(n.self, id).revoke(id)
}

// Fetch implements match.Fetcher.
func (w *writer) Fetch(id uint64, into []byte) bool {
	r := w.node.reader(w.to)
	var askSender func()
	if r.senderMayHelp() {
		askSender = func() { at[helpWord](r.node.segment, r.node.helpWordAt(r.from)).Store(id) } // sync: help-wanted
	}
	return r.copyTransfer(w.node.transferOf(w.to, id), id, into, askSender)
}

// Discard implements match.Fetcher.
func (w *writer) Discard(id uint64) { w.node.transferOf(w.to, id).change(id, offered, declined) }

// helpReceiver copies half of the exposed message that a receiver has last asked for help with, and reports whether it has.
func (n *Node) helpReceiver() bool {
	id := n.helpWord.Swap(0) // sync: help-wanted
	if id == 0 || n.exposures == nil || n.exposures[id%transfers].id != id {
		return false
	}
	e := &n.exposures[id%transfers]
	return e.to.helpCopy(n.transferOf(n.self, id), id, e.data)
}
