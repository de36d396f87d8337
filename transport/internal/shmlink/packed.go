package shmlink

import (
	"encoding/binary"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// WritePacked implements match.Writer. It packs one fragment at a time, and only once the ring has room for it.
func (w *writer) WritePacked(head *match.Frame, payload *strided.Cursor, length int) (taken int, ok bool) {
	if w.node.shutDown && w.to != w.node.self {
		return 0, false
	}
	w.resumeLease()
	if w.node.oversubscribed {
		w.rewind()
	}
	for taken < length {
		n := w.packFragment(head, payload, length-taken)
		if n > 0 {
			taken += n
			head = nil
		} else if !w.makeRoom(length - taken) {
			break
		}
	}
	w.pauseLease()
	w.prefetchRoom(taken)
	return taken, taken > 0
}

// packFragment is writeFragment for the next length bytes of a subarray. It returns 0 if the ring has no room.
func (w *writer) packFragment(head *match.Frame, payload *strided.Cursor, length int) (n int) {
	s := w.nextSlot()
	switch {
	case w.isFull():
		return 0
	case length <= inlineSize:
		n = length
		payload.Pack(s.inline[:n])
	case w.room() == 0:
		return 0
	default:
		n = min(length, w.room())
		start := w.buffer.start + w.offset
		w.node.pack(w.node.segment[start:][:n], payload)
		binary.LittleEndian.PutUint64(s.inline[:], uint64(start))
		w.useRoom(n)
	}
	w.publish(s, head, uint32(n))
	return n
}

// maxPackedInPlace is the length up to which a fragment is packed straight into the ring. The receiver has the ring's cache lines,
// and where its core is far away, many short stores to them take twice as long as packing elsewhere and one cpu.Copy.
const maxPackedInPlace = 2 * size.KiB

// pack fills a fragment in a ring with the next bytes of a subarray.
func (n *Node) pack(fragment []byte, payload *strided.Cursor) {
	if len(fragment) <= maxPackedInPlace {
		payload.Pack(fragment)
		return
	}
	payload.Pack(n.packed[:len(fragment)])
	cpu.Copy(fragment, n.packed[:])
}
