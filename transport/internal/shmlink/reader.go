package shmlink

import (
	"encoding/binary"
	"fmt"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// reader is the receiving end of a ring.
type reader struct {
	node    *Node
	from    int // local rank
	peer    int
	slots   []slot
	cursor  *cursor
	door    *door // the sender's
	head    match.Frame
	process process

	consumed uint32
	owed     int  // bytes of slots and payload that are consumed, and that the sender has not been told of
	urgent   bool // some of them lay in an area
	cooledAt uint32
}

func (n *Node) reader(from int) *reader {
	if r := n.readers[from]; r != nil {
		return r
	}
	return n.newReader(from)
}

func (n *Node) newReader(from int) *reader {
	start := n.ringAt(from, n.self)
	n.readers[from] = &reader{
		node:    n,
		from:    from,
		process: process{card: n.card(from)},
		peer:    n.peers[from],
		cursor:  at[cursor](n.segment, start),
		slots:   array[slot](n.segment, start+apart, n.slots),
		door:    at[door](n.segment, n.doorAt(from)),
	}
	return n.readers[from]
}

func (r *reader) next() *slot { return &r.slots[r.consumed&uint32(len(r.slots)-1)] }

func (r *reader) ready() bool { return r.next().stamp.Load() == r.consumed+1 } // sync: slot-ready

// drain consumes at least one slot, which must be ready, and at most a ringful.
func (r *reader) drain(m *match.Machine, enough *uint64) {
	for range r.slots {
		if err := r.deliver(m, r.next()); err != nil {
			// Only a stray store into the segment can cause this.
			r.node.states.Record(r.peer, failure.Failed, err.Error())
			m.Fail(r.peer, err.Error())
		}
		if r.advance(); *enough != 0 && !m.Expects(r.peer) || !r.ready() {
			return
		}
	}
}

// advance moves past a slot. Small ones go back to the sender in batches, which cannot leave it waiting: a batch
// is less than a ring. Others go back before the ring falls idle, since an offer or a lease may hang on them.
func (r *reader) advance() {
	r.consumed++
	if r.owed >= r.batch() || r.urgent && !r.ready() {
		r.release()
	}
}

func (r *reader) batch() int { return len(r.slots) * line / 2 }

// payload returns what a slot carries, given its length.
func (r *reader) payload(s *slot, length int) ([]byte, bool) {
	if length <= inlineSize {
		return s.inline[:length], true
	}
	start, segment := binary.LittleEndian.Uint64(s.inline[:]), r.node.segment
	if length > fragment || start > uint64(len(segment)-length) {
		return nil, false
	}
	return segment[start:][:length], true
}

func (r *reader) count(length int) {
	r.owed += line + length
	r.urgent = r.urgent || length > inlineSize
}

func (r *reader) deliver(m *match.Machine, s *slot) error {
	word := s.length
	length := int(word &^ (hasHead | isOffer))
	r.count(length)
	payload, ok := r.payload(s, length)
	if !ok {
		return fmt.Errorf("a payload of %d bytes lies outside the segment", length)
	}
	if word&hasHead == 0 {
		return m.Continue(r.peer, payload)
	}
	r.head.Decode(&s.head)
	err := m.Receive(r.peer, &r.head, payload)
	if word&isOffer != 0 && err == nil {
		r.takeOffer(m, binary.LittleEndian.Uint64(s.inline[:]))
		r.owed += len(r.slots) * line // the sender is waiting
	}
	return err
}

// Next looks at a peer's ring up to so many times, and returns the frame at its front if that has come whole.
// The frame stays there until Skip.
func (n *Node) Next(peer, looks int) (f *match.Frame, payload []byte) {
	r := n.reader(int(n.localOf[peer]))
	s, stamp := r.next(), r.consumed+1
	for s.stamp.Load() != stamp { // sync: slot-ready
		if looks--; looks <= 0 {
			return nil, nil
		}
	}
	length := int(s.length ^ hasHead) // far too long if the slot has no head, or is an offer
	r.head.Decode(&s.head)
	if payload, ok := r.payload(s, length); ok && r.head.PayloadSize() == uint64(length) {
		return &r.head, payload
	}
	return nil, nil
}

// Serve gives the machine a peer's frames for as long as a receive waits for them, and reports whether there are more.
func (n *Node) Serve(m *match.Machine, peer int) bool {
	r := n.reader(int(n.localOf[peer]))
	if r.ready() && m.Expects(peer) {
		enough := uint64(1)
		r.drain(m, &enough)
	}
	return r.ready()
}

// Skip consumes the whole message that Next has returned.
func (n *Node) Skip(peer int) {
	r := n.readers[n.localOf[peer]]
	if r.count(int(r.head.Size)); r.urgent || r.owed >= r.batch() {
		r.advance()
	} else {
		r.consumed++
	}
}

// release gives the consumed slots back to the sender.
func (r *reader) release() {
	r.owed, r.urgent = 0, false
	r.cursor.consumed.Store(r.consumed) // sync: room
	if r.cursor.senderWaits.Load() != 0 {
		r.cursor.senderWaits.Store(0)
		r.node.wake(r.from, r.door)
	}
}
