package shmlink

import (
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// These calls serve the fast paths of probes and of receives from any source, which look at the rings without polling them.

// probedFrame is a frame that a probe has reported and left at the front of its ring. That frame counts as having arrived
// before those in the other rings, so that a receive from any source gets the message that the probe has described.
type probedFrame struct {
	reader   *reader // nil if there is no such frame
	consumed uint32  // reader.consumed while the frame is at the front
}

func (p probedFrame) isInRing() bool { return p.reader != nil && p.reader.consumed == p.consumed }

// PeekHeader is Peek for a frame whose payload need not have come. Consume must not follow it.
func (n *Node) PeekHeader(peer int, spin bool) *match.Frame {
	if f, _ := n.Peek(peer, spin); f != nil {
		return f
	}
	r := n.readers[n.localOf[peer]]
	if !r.ready() || r.next().length&hasHead == 0 {
		return nil
	}
	r.head.Decode(&r.next().head)
	return &r.head
}

// NoteProbed says that a probe has reported the frame at the front of a peer's ring.
func (n *Node) NoteProbed(peer int) {
	if !n.probed.isInRing() {
		r := n.readers[n.localOf[peer]]
		n.probed = probedFrame{r, r.consumed}
	}
}

// deliverProbed delivers the probed frame, if it is still in its ring, and reports whether it was.
func (n *Node) deliverProbed(done *uint64) bool {
	probed := n.probed
	n.probed = probedFrame{}
	if !probed.isInRing() {
		return false
	}
	probed.reader.drain(done)
	return true
}

// NextSender returns a peer whose ring has a frame, taking the peers in round-robin order. Spin means the same as for Peek.
func (n *Node) NextSender(spin bool) (peer int, found bool) {
	if n.probed.isInRing() {
		return n.probed.reader.peer, true
	}
	r := n.nextReady()
	if r == nil && spin {
		wait := backoff.ForLinks(backoff.ShortLimit)
		for r == nil && wait.Next(false) == backoff.Spin {
			r = n.nextReady()
		}
	}
	if r == nil {
		return 0, false
	}
	n.lastSender = r.from
	return r.peer, true
}

// nextReady returns the first reader after that of lastSender that has a frame, wrapping around, or nil.
func (n *Node) nextReady() (first *reader) {
	for word := range n.senderBits {
		for set := n.senderBits[word].Load(); set != 0; set &= set - 1 { // sync: sender-bit
			switch r := n.reader(word*64 + bits.TrailingZeros64(set)); {
			case first != nil && r.from <= n.lastSender || !r.ready():
			case r.from > n.lastSender:
				return r
			default:
				first = r
			}
		}
	}
	return first
}
