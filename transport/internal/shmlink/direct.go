package shmlink

import (
	"encoding/binary"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// A long payload is copied once, from buffer to buffer, by the kernel. Its slot offers the sender's address.
// The receiver reads the first half and the sender writes the second, or the receiver does both if the sender is
// busy. That is for a lone payload: several in a row, or one each way, keep both ranks as busy with the ring's
// two copies, which need no pinning of pages. Whenever that does not work, as where Yama or seccomp forbids it, the payload follows through the ring.
//
//	offered ──receiver──> copying ──receiver──> copied
//	   └───────────────────┴── either side ───> byRing, or never: by the ring from now on
const (
	offered = iota + 1
	copying
	copied
	byRing
	never
	stateBits = 8
)

// Who copies the second half. The sender gives the kernel the cursor's destination and length as its iovec,
// so the receiver can revoke a write that has not begun by clearing the length.
//
//	open ──sender──> sender's ──sender──> written
//	  │                 │ sender, if its write failed
//	  └──receiver──> receiver's
const (
	halfOpen = iota + 1
	halfReceivers
	halfSenders
	halfWritten
)

const (
	directFrom = 32 * size.KiB
	// A whole message need not wait for its receiver, so its offer stands only briefly.
	eagerOfferFor = 20 * time.Microsecond
	// senderCheckInterval is how often a receiver that waits for the second half looks whether the sender still runs.
	senderCheckInterval = 5 * time.Millisecond
)

// offer is the one that a writer has open.
type offer struct {
	number  uint64    // shifted past the state; 0 for none
	expires time.Time // zero for never
	refused bool      // for good
}

func (w *writer) makeOffer(head *match.Frame, payload []byte) bool {
	for int(w.written-w.consumed) == len(w.slots) {
		if !w.makeRoom(0) {
			return false
		}
	}
	w.offer = offer{number: offerNumber(w.written)}
	if head.Kind == match.Eager {
		w.offer.expires = time.Now().Add(eagerOfferFor)
	}
	w.cursor.transfer.Store(w.offer.number | offered)
	w.cursor.senderWaits.Store(1) // sync: room
	s := w.nextSlot()
	binary.LittleEndian.PutUint64(s.inline[:], uint64(elem.Address(payload)))
	w.publish(s, head, isOffer)
	return true
}

func offerNumber(slot uint32) uint64 { return (uint64(slot) + 1) << stateBits }

// followOffer is Write while an offer is open.
func (w *writer) followOffer(payload []byte) (taken int, ok bool) {
	c, number := w.cursor, w.offer.number
	if c.senderWaits.Load() == 0 {
		c.senderWaits.Store(1) // sync: room
	}
	switch state := c.transfer.Load() - number; state { // sync: transfer
	case offered:
		if w.offer.expires.IsZero() || time.Now().Before(w.offer.expires) || !c.transfer.CompareAndSwap(number|offered, number|byRing) {
			return 0, false
		}
	case copying:
		return 0, w.writeSecondHalf(payload)
	case copied:
		w.offer.number = 0
		return len(payload), true
	default:
		w.offer.refused = state == never
	}
	w.offer.number = 0
	return w.Write(nil, payload)
}

func (w *writer) writeSecondHalf(payload []byte) bool {
	return w.cursor.half.Load() == halfOpen && w.process.reachable() && w.process.writeHalf(w.cursor, payload[middle(len(payload)):])
}

// middle gives the receiver a little more than half, since it starts first.
func middle(length int) int { return (length/2 + 4*size.KiB) &^ (line - 1) }

// Revoke implements match.Revoker.
func (w *writer) Revoke() {
	if number := w.offer.number; number != 0 && !w.cursor.transfer.CompareAndSwap(number|offered, number|byRing) {
		w.cursor.transfer.CompareAndSwap(number|copying, number|byRing) // the receiver will not count what it has read
	}
}

// takeOffer copies the payload of the frame that the machine has just been given.
func (r *reader) takeOffer(m *match.Machine, source uint64) {
	c, number := r.cursor, offerNumber(r.consumed)
	into := m.Destination(r.peer)
	if into == nil || !r.process.reachable() {
		answer := uint64(byRing)
		if r.process.forbidden {
			answer = never
		}
		c.transfer.CompareAndSwap(number|offered, number|answer)
		return
	}
	half := middle(len(into))
	c.destination.Store(uint64(elem.Address(into[half:])))
	c.length.Store(uint64(len(into) - half))
	c.half.Store(halfOpen)
	if !c.transfer.CompareAndSwap(number|offered, number|copying) { // sync: transfer
		return
	}
	whole := r.process.read(into[:half], source)
	if !r.senderWritesSecondHalf() {
		whole = whole && r.process.read(into[half:], source+uint64(half))
	}
	if !whole {
		c.transfer.CompareAndSwap(number|copying, number|never)
	} else if c.transfer.CompareAndSwap(number|copying, number|copied) { // sync: transfer
		m.Filled(r.peer, len(into))
	}
}

// senderWritesSecondHalf returns only once the sender can write no more, since the buffer may then go back to its owner.
// Its state in the job does not tell that: a rank that was given up while it was stopped may go on.
// The wait lasts at most as long as the sender runs without finishing one system call.
func (r *reader) senderWritesSecondHalf() bool {
	const spins = 4096
	c := r.cursor
	var checked time.Time
	for tries := 0; ; tries++ {
		switch c.half.Load() { // sync: half-written
		case halfWritten:
			return true
		case halfReceivers:
			return false
		case halfOpen:
			c.half.CompareAndSwap(halfOpen, halfReceivers)
			continue
		}
		switch {
		case tries < spins:
		case checked.IsZero():
			checked = time.Now()
		case time.Since(checked) < senderCheckInterval:
			cpu.Yield()
		case r.revokeWrite():
			return false
		default:
			checked = time.Now()
		}
	}
}

// revokeWrite keeps the sender from starting its write, and reports whether it is known not to be in the middle of it.
func (r *reader) revokeWrite() bool {
	r.cursor.length.Store(0)
	// A copy between processes is not interrupted by a stop, a freeze or a sleep, so one that had begun has ended by then.
	return r.node.bell.isGone(r.process.card.bell) || activityOf(int(r.process.card.pid)) == suspended
}
