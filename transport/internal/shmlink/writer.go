package shmlink

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// fragment is the most payload for one slot. The receiver copies one out while the sender copies the next in.
const fragment = 8 * size.KiB

// writer is the sending end of a ring.
type writer struct {
	node    *Node
	to      int
	slots   []slot
	cursor  *cursor
	door    *door
	bits    *atomic.Uint64
	bit     uint64
	process process
	offer   offer

	written  uint32
	consumed uint32 // as last seen; written-consumed <= len(slots)

	// Payloads go round an area, in the order of their slots. Positions count bytes from the start and never fall:
	// tail <= head <= tail+area.size.
	area, narrow area
	head, tail   uint64
	offset       int      // where head lies in the area
	lease        *lease   // of the area, if it is a wide one
	leaseWord    uint64   // as this writer left it
	ends         []uint64 // by slot: head after its payload
}

type area struct{ start, size int }

func (n *Node) newWriter(to int) *writer {
	start := n.ringAt(n.self, to)
	payloads := start + apart + n.slots*line
	w := &writer{
		node:    n,
		to:      to,
		process: process{card: n.card(to)},
		cursor:  at[cursor](n.segment, start),
		slots:   array[slot](n.segment, start+apart, n.slots),
		door:    at[door](n.segment, n.doorAt(to)),
		bits:    at[atomic.Uint64](n.segment, n.bitsAt(to)+n.self/64*8),
		bit:     1 << (n.self % 64),
		narrow:  area{payloads, start + n.ring - payloads},
		ends:    make([]uint64, n.slots),
	}
	w.area = w.narrow
	return w
}

// Write implements match.Writer.
func (w *writer) Write(head *match.Frame, payload []byte) (taken int, ok bool) {
	switch {
	case w.node.ended && w.to != w.node.self:
		return 0, false
	case len(payload) <= inlineSize && int(w.written-w.consumed) < len(w.slots):
		s := w.nextSlot()
		if len(payload) == 8 { // a single number, for which a call of memmove would be most of the cost
			*(*[8]byte)(s.inline[:]) = [8]byte(payload)
		} else if len(payload) > 0 {
			copy(s.inline[:], payload)
		}
		w.publish(s, head, uint32(len(payload)))
		return len(payload), true
	case len(payload) <= inlineSize:
		return w.write(head, payload)
	case w.offer.number != 0:
		return w.followOffer(payload)
	case len(payload) >= directFrom && head != nil && head.Flags&match.FlagConcurrent == 0 && !w.offer.refused:
		return 0, w.makeOffer(head, payload)
	}
	w.resumeLease()
	taken, ok = w.write(head, payload)
	w.pauseLease()
	// While this message is on its way, get the lines for one more like it.
	if ahead := min(taken, w.room()); ahead > 0 {
		cpu.PrefetchForWriting(&w.node.segment[w.area.start+w.offset], ahead)
	}
	return taken, ok
}

func (w *writer) write(head *match.Frame, payload []byte) (taken int, ok bool) {
	for {
		n, fits := w.put(head, payload[taken:])
		if !fits {
			if w.makeRoom(len(payload) - taken) {
				continue
			}
			return taken, ok
		}
		if taken, ok, head = taken+n, true, nil; taken == len(payload) {
			return taken, true
		}
	}
}

// put fills one slot, if the ring has room as far as the writer knows.
func (w *writer) put(head *match.Frame, payload []byte) (n int, fits bool) {
	if int(w.written-w.consumed) == len(w.slots) {
		return 0, false
	}
	s := w.nextSlot()
	if len(payload) <= inlineSize {
		n = copy(s.inline[:], payload)
		w.publish(s, head, uint32(n))
		return n, true
	}
	// Room comes in whole lines, so what is taken never looks short enough to be inline.
	room := w.room()
	if room == 0 {
		return 0, false
	}
	start := w.area.start + w.offset
	n = copy(w.node.segment[start:start+room], payload)
	binary.LittleEndian.PutUint64(s.inline[:], uint64(start))
	w.head += uint64(roundUp(n, line))
	if w.offset += roundUp(n, line); w.offset == w.area.size {
		w.offset = 0
	}
	w.publish(s, head, uint32(n))
	return n, true
}

func (w *writer) room() int {
	return min(w.area.size-int(w.head-w.tail), w.area.size-w.offset, fragment)
}

func (w *writer) nextSlot() *slot { return &w.slots[w.written&uint32(len(w.slots)-1)] }

// slotsAhead is how early the writer asks for a slot's line, which the reader has from the lap before.
const slotsAhead = 4

func (w *writer) publish(s *slot, head *match.Frame, length uint32) {
	mask := uint32(len(w.slots) - 1)
	w.ends[w.written&mask] = w.head
	w.written++
	if head != nil {
		length |= hasHead
		head.Encode(&s.head)
	}
	s.length = length
	race.Release()
	s.stamp.Store(w.written) // sync: slot-ready
	if w.bits.Load()&w.bit == 0 {
		w.bits.Or(w.bit) // sync: sender-bit
	}
	if w.door.armed.Load() != 0 {
		w.node.wake(w.to, w.door)
	}
	cpu.PrefetchForWriting(&w.slots[(w.written+slotsAhead)&mask].head[0], 1)
}

// makeRoom reports whether put is worth another try. If not, the receiver will wake this rank when it is.
func (w *writer) makeRoom(wanted int) bool {
	if wanted > inlineSize && w.lease == nil && w.takeLease() || w.catchUp() {
		return true
	}
	if w.cursor.senderWaits.Load() != 0 {
		return false
	}
	w.cursor.senderWaits.Store(1) // sync: room
	return w.catchUp()
}

// catchUp learns how far the receiver has come, and reports whether it has moved.
func (w *writer) catchUp() bool {
	consumed := w.cursor.consumed.Load() // sync: room
	if consumed == w.consumed {
		return false
	}
	w.consumed = consumed
	w.tail = max(w.tail, w.ends[(consumed-1)&uint32(len(w.slots)-1)])
	return true
}
