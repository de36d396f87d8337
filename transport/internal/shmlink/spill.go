package shmlink

import (
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// A payload that is a little too long for its slot spills into the next slots. The receiver fetches those ahead anyway,
// while it learns a payload's place in a buffer only from the slot. And a buffer costs both ends atomic instructions.
//
//	| sequence | length | head | payload ... | ... payload ... | ... payload |
//	|<-------------- a slot --------------->|<-- the next --->|<- and so on
const maxSpilled = inlineSize + 4*cacheLine

// slotsFor returns how many slots a spilled payload takes, including the first.
func slotsFor(length int) int { return 1 + (length-inlineSize+cacheLine-1)/cacheLine }

// spilledIn returns the place of a payload that starts in the first of some slots.
func spilledIn(slots []slot) []byte { return elem.Bytes(slots)[cacheLine-inlineSize:] }

// trySpill reports whether it has sent a payload in slots alone.
func (w *writer) trySpill(head *match.Frame, payload []byte) bool {
	first, count := int(w.written)&(len(w.slots)-1), slotsFor(len(payload))
	if first+count > len(w.slots) || !w.maySpill(count) {
		return false
	}
	slots := w.slots[first:][:count]
	copy(spilledIn(slots), payload)
	if w.mimicsSequence(slots) {
		for i := range slots[1:] { // the copy has overwritten their sequence numbers, and the receiver will poll them
			slots[1+i].sequence.Store(w.written)
		}
		return false
	}
	w.ends[first+count-1] = w.end
	w.publish(&slots[0], head, uint32(len(payload))|isSpilled)
	w.written += uint32(count - 1)
	if next := first + count; next+2*count <= len(w.slots) {
		cpu.PrefetchForWriting(&w.slots[next].head[0], 2*count*cacheLine)
	}
	return true
}

// maySpill reports whether half of the ring stays free with so many more slots. The other half is kept for messages of one
// slot each, so that a sender can always get at least half as far ahead of a late receiver as without spilling.
func (w *writer) maySpill(count int) bool {
	fits := func() bool { return int(w.written-w.consumed)+count <= len(w.slots)/2 }
	return fits() || w.reloadConsumed() && fits()
}

// mimicsSequence reports whether the payload in the next slots has a word that the receiver, on its next lap, would take for the
// sequence number of a new slot. Older words cannot mislead it, since each lap overwrites the start of every slot.
func (w *writer) mimicsSequence(slots []slot) bool {
	for i := 1; i < len(slots); i++ {
		if slots[i].sequence.Load() == w.written+uint32(i+1+len(w.slots)) {
			return true
		}
	}
	return false
}
