package shmlink

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// fragment is the most payload for one slot. The receiver copies one out while the sender copies the next in.
const fragment = 8 * size.KiB

// writer is the sending end of a ring.
type writer struct {
	node   *Node
	to     int
	slots  []slot
	cursor *cursor
	door   *door
	bits   *atomic.Uint64
	bit    uint64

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
		node:   n,
		to:     to,
		cursor: at[cursor](n.segment, start),
		slots:  array[slot](n.segment, start+apart, n.slots),
		door:   at[door](n.segment, n.doorAt(to)),
		bits:   at[atomic.Uint64](n.segment, n.bitsAt(to)+n.self/64*8),
		bit:    1 << (n.self % 64),
		narrow: area{payloads, start + n.ring - payloads},
		ends:   make([]uint64, n.slots),
	}
	w.area = w.narrow
	return w
}

// Write implements match.Link.
func (w *writer) Write(head *match.Frame, payload []byte) (taken int, ok bool) {
	if len(payload) <= inlineSize {
		return w.write(head, payload)
	}
	w.resumeLease()
	taken, ok = w.write(head, payload)
	w.pauseLease()
	return taken, ok
}

func (w *writer) write(head *match.Frame, payload []byte) (taken int, ok bool) {
	for !w.node.ended {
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
	return 0, false
}

// put fills one slot, if the ring has room as far as the writer knows.
func (w *writer) put(head *match.Frame, payload []byte) (n int, fits bool) {
	if int(w.written-w.consumed) == len(w.slots) {
		return 0, false
	}
	index := w.written & uint32(len(w.slots)-1)
	s := &w.slots[index]
	if len(payload) <= inlineSize {
		n = copy(s.inline[:], payload)
	} else {
		// Room comes in whole lines, so what is taken never looks short enough to be inline.
		room := min(w.area.size-int(w.head-w.tail), w.area.size-w.offset, fragment)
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
	}
	s.length = uint32(n)
	if head != nil {
		s.length |= hasHead
		head.Encode(&s.head)
	}
	w.ends[index] = w.head
	w.written++
	race.Handover()
	s.stamp.Store(w.written) // sync: slot-ready
	if w.bits.Load()&w.bit == 0 {
		w.bits.Or(w.bit) // sync: sender-bit
	}
	w.node.wake(w.to, w.door)
	return n, true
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
