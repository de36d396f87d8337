package shmlink

import (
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
		n := w.nextFragmentSize(length - taken)
		if n > 0 {
			fragment := w.node.packed[:n]
			payload.Pack(fragment)
			w.writeFragment(head, fragment)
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

// nextFragmentSize returns how much of a payload writeFragment would take now.
func (w *writer) nextFragmentSize(length int) int {
	switch {
	case w.isFull():
		return 0
	case length <= inlineSize:
		return length
	}
	return min(length, w.room())
}
