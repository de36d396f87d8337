package shmlink

import (
	"encoding/binary"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// reader is the receiving end of a ring.
type reader struct {
	node   *Node
	from   int // local rank
	peer   int
	slots  []slot
	cursor *cursor
	door   *door // the sender's
	head   match.Frame

	consumed uint32
	owed     int // bytes of slots and payload that are consumed, and that the sender has not been told of
	cooledAt uint32
}

func (n *Node) reader(from int) *reader {
	if n.readers[from] == nil {
		start := n.ringAt(from, n.self)
		n.readers[from] = &reader{
			node:   n,
			from:   from,
			peer:   n.peers[from],
			cursor: at[cursor](n.segment, start),
			slots:  array[slot](n.segment, start+apart, n.slots),
			door:   at[door](n.segment, n.doorAt(from)),
		}
	}
	return n.readers[from]
}

func (r *reader) next() *slot { return &r.slots[r.consumed&uint32(len(r.slots)-1)] }

func (r *reader) ready() bool { return r.next().stamp.Load() == r.consumed+1 } // sync: slot-ready

// drain consumes at least one slot, which must be ready, and at most a ringful.
func (r *reader) drain(m *match.Machine, enough *uint64) {
	for range r.slots {
		race.Handover()
		if err := r.deliver(m, r.next()); err != nil {
			// Only a stray store into the segment can cause this.
			r.node.End(r.peer, Failed)
			m.Fail(r.peer, err.Error())
		}
		r.consumed++
		more := r.ready()
		if !more || r.owed >= len(r.slots)*line/2 {
			r.release()
		}
		if !more || *enough != 0 {
			return
		}
	}
}

func (r *reader) deliver(m *match.Machine, s *slot) error {
	word := s.length
	length := int(word &^ hasHead)
	r.owed += line + length
	var payload []byte
	if length <= inlineSize {
		payload = s.inline[:length]
	} else {
		start, segment := binary.LittleEndian.Uint64(s.inline[:]), r.node.segment
		if length > fragment || start > uint64(len(segment)-length) {
			return fmt.Errorf("a payload of %d bytes at %d lies outside the segment", length, start)
		}
		payload = segment[start:][:length]
	}
	if word&hasHead == 0 {
		return m.Continue(r.peer, payload)
	}
	r.head.Decode(&s.head)
	return m.Receive(r.peer, &r.head, payload)
}

// release gives the consumed slots back to the sender.
func (r *reader) release() {
	r.owed = 0
	r.cursor.consumed.Store(r.consumed) // sync: room
	if r.cursor.senderWaits.Load() != 0 {
		r.cursor.senderWaits.Store(0)
		r.node.wake(r.from, r.door)
	}
}
