package shmlink

import (
	"encoding/binary"
	"fmt"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// reader is the receiving end of a ring. This rank's engine lock guards it, and it reaches the sender only through atomics in the segment.
type reader struct {
	node       *Node
	from       int // local rank
	peer       int
	slots      []slot
	control    *ringControl
	senderFlag *wakeFlag
	sender     peerMemory
	head       match.Frame // the frame being delivered, kept here so that it need not be allocated

	consumed          uint32 // the slots read so far
	consumedAtPruning uint32 // see Node.pruneIdleSenders
	unreleased        int    // the bytes of slots and payload that have been consumed, and not yet given back to the sender
	holdsBuffer       bool   // some of those bytes lie in a payload buffer
}

func (n *Node) reader(from int) *reader {
	if r := n.readers[from]; r != nil {
		return r
	}
	return n.newReader(from)
}

func (n *Node) newReader(from int) *reader {
	n.readers[from] = &reader{
		node:       n,
		from:       from,
		peer:       n.peers[from],
		slots:      array[slot](n.segment, n.slotsAt(from, n.self), n.slots),
		control:    at[ringControl](n.segment, n.ringAt(from, n.self)),
		senderFlag: at[wakeFlag](n.segment, n.wakeFlagAt(from)),
		sender:     peerMemory{info: n.info(from)},
	}
	return n.readers[from]
}

func (r *reader) next() *slot { return &r.slots[r.consumed&uint32(len(r.slots)-1)] }

func (r *reader) ready() bool { return r.next().sequence.Load() == r.consumed+1 } // sync: slot-ready

// drain delivers at least one slot, which must be ready, and at most a ringful. Once *done is not 0 it stops at a frame
// that no receive expects: such a frame is cheaper to leave in the ring than to copy to the unexpected queue.
func (r *reader) drain(done *uint64) {
	sink := r.node.sink
	for i := range r.slots {
		if i%readAhead == 0 {
			r.prefetchSlots()
		}
		if err := r.deliver(r.next()); err != nil {
			// Only a stray store into the segment can cause this.
			r.node.states.Record(r.peer, failure.Failed, err.Error())
			sink.Fail(r.peer, err.Error())
		}
		r.advance()
		if *done != 0 && !sink.Expects(r.peer) || !r.ready() {
			return
		}
	}
}

// readAhead is how many slots a reader fetches at once. It is about as many as a halo exchange has messages.
const readAhead = 6

// prefetchSlots starts to fetch the slots after the next. Each comes from the sender's cache, which takes longer than
// delivering it does. Where ranks share CPUs they share the caches too, and fetching ahead would only cost time.
func (r *reader) prefetchSlots() {
	if first := int(r.consumed+1) & (len(r.slots) - 1); first+readAhead <= len(r.slots) && !r.node.oversubscribed {
		cpu.Prefetch(&r.slots[first].head[0], readAhead*cacheLine)
	}
}

func (r *reader) deliver(s *slot) error {
	word := s.length
	length := int(word &^ (hasHead | isCMA))
	payload, ok := r.payload(s, length)
	if !ok {
		return fmt.Errorf("a payload of %d bytes lies outside the segment", length&^isSpilled)
	}
	r.passSlots(length)
	if word&hasHead == 0 {
		return r.node.sink.Continue(r.peer, payload)
	}
	r.head.Decode(&s.head)
	err := r.node.sink.Receive(r.peer, &r.head, payload)
	if word&isCMA != 0 && err == nil {
		r.receiveByCMA()
		r.unreleased += r.batchSize() // the sender is waiting, so the slot is released at once
	}
	return err
}

// payload returns what a slot carries, given its length and isSpilled. It reports false if that would lie outside the segment.
func (r *reader) payload(s *slot, length int) ([]byte, bool) {
	if length <= inlineSize {
		return s.inline[:length], true
	}
	if spilled := length ^ isSpilled; spilled <= maxSpilled {
		room := spilledIn(r.slots[r.consumed&uint32(len(r.slots)-1):])
		return room[:min(spilled, len(room))], spilled <= len(room)
	}
	start, segment := binary.LittleEndian.Uint64(s.inline[:]), r.node.segment
	if length > fragmentSize || start > uint64(len(segment)-length) {
		return nil, false
	}
	return segment[start:][:length], true
}

// passSlots adds the next slot, given its length and isSpilled, to what has yet to be released. It moves to the last slot of a spilled payload.
func (r *reader) passSlots(length int) {
	switch {
	case length <= inlineSize:
		r.unreleased += cacheLine
	case length&isSpilled != 0:
		slots := slotsFor(length ^ isSpilled)
		r.unreleased += slots * cacheLine
		r.consumed += uint32(slots - 1)
	default:
		r.unreleased += cacheLine + length
		r.holdsBuffer = true
	}
}

// advance moves past a slot. Slots with inline payloads are released in batches, which cannot leave the sender waiting,
// since a batch is a quarter of the ring. Buffer space is released before the ring falls idle, since a lease may depend on that.
func (r *reader) advance() {
	r.consumed++
	if r.unreleased >= r.batchSize() || r.holdsBuffer && !r.ready() {
		r.release()
	}
}

func (r *reader) batchSize() int { return len(r.slots) * cacheLine / 4 }

// release gives the consumed slots back to the sender, and wakes the sender if it waits for them.
func (r *reader) release() {
	r.unreleased = 0
	r.holdsBuffer = false
	r.control.consumed.Store(r.consumed) // sync: room
	if r.control.senderWaits.Load() != 0 {
		r.control.senderWaits.Store(0)
		r.node.wake(r.from, r.senderFlag)
	}
}

// Peek returns the frame at the front of a local peer's ring, if that frame has come whole. The frame stays there until Consume.
// With spin, Peek waits for a frame for as long as the backoff policy lets a wait spin.
func (n *Node) Peek(peer int, spin bool) (f *match.Frame, payload []byte) {
	r := n.reader(int(n.localOf[peer]))
	s, sequence := r.next(), r.consumed+1
	if s.sequence.Load() != sequence { // sync: slot-ready
		wait := backoff.ForMemory()
		for s.sequence.Load() != sequence {
			if !spin || wait.Next(false) != backoff.Spin {
				return nil, nil
			}
		}
	}
	length := int(s.length ^ hasHead) // far too large if the slot has no head, or is for CMA
	r.head.Decode(&s.head)
	if payload, ok := r.payload(s, length); ok && r.head.PayloadSize() == uint64(len(payload)) {
		return &r.head, payload
	}
	return nil, nil
}

// HasFrame reports whether a local peer's ring is not empty.
func (n *Node) HasFrame(peer int) bool { return n.reader(int(n.localOf[peer])).ready() }

// Consume moves past the frame that Peek has returned.
func (n *Node) Consume(peer int) {
	r := n.readers[n.localOf[peer]]
	r.passSlots(int(r.next().length ^ hasHead))
	if r.holdsBuffer || r.unreleased >= r.batchSize() {
		r.advance()
	} else {
		r.consumed++ // all that advance would do, without the call
	}
}

// DeliverExpected delivers a local peer's frames for as long as a receive expects them, and reports whether more have come.
func (n *Node) DeliverExpected(peer int) (more bool) {
	r := n.reader(int(n.localOf[peer]))
	done := uint64(1)
	r.prefetchSlots()
	if n.probed.reader != nil && n.sink.Expects(peer) {
		n.deliverProbed(&done)
	}
	if r.ready() && n.sink.Expects(peer) {
		r.drain(&done)
	}
	return r.ready()
}
