package shmlink

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// fragmentSize is the most payload for one slot. The receiver copies one fragment out while the sender copies the next in.
const fragmentSize = 8 * size.KiB

// writer is the sending end of a ring. It implements match.Writer.
// This rank's engine lock guards it, and it reaches the receiver only through atomics in the segment.
type writer struct {
	node         *Node
	to           int // local rank
	slots        []slot
	control      *ringControl
	receiverFlag *wakeFlag
	senderBits   *atomic.Uint64 // the word of the receiver's bitmap of senders that holds senderBit
	senderBit    uint64
	unfenced     bool // the writer is in Node.unfenced
	receiver     peerMemory

	cma            frameTransfer
	exposed        int  // the messages that this receiver may fetch, not counting buffered ones
	cmaUnsupported bool // CMA has failed at the receiver, so only payloads in shared memory are offered

	written  uint32 // the slots published so far
	consumed uint32 // as last read from control; written-consumed <= len(slots)

	// Payloads that are not inline go round a circular buffer, in the order of their slots.
	// Positions count bytes from the start and never fall: start <= end <= start+buffer.size, and the bytes between are unread.
	buffer      buffer // the small one, or a large one that is leased
	smallBuffer buffer
	end, start  uint64
	offset      int      // where end lies in the buffer
	ends        []uint64 // by slot: end after the slot's payload
	lease       *lease   // nil while the small buffer is in use
	leaseWord   uint64   // as this writer left it
}

// buffer is a range of the segment.
type buffer struct{ start, size int }

func (n *Node) newWriter(to int) *writer {
	start := n.ringAt(n.self, to)
	payloads := n.slotsAt(n.self, to) + n.slots*cacheLine
	small := buffer{payloads, start + n.ringSize - payloads}
	return &writer{
		node:         n,
		to:           to,
		slots:        array[slot](n.segment, n.slotsAt(n.self, to), n.slots),
		control:      at[ringControl](n.segment, start),
		receiverFlag: at[wakeFlag](n.segment, n.wakeFlagAt(to)),
		senderBits:   at[atomic.Uint64](n.segment, n.bitsAt(to)+n.self/64*8),
		senderBit:    1 << (n.self % 64),
		receiver:     peerMemory{info: n.info(to)},
		buffer:       small,
		smallBuffer:  small,
		ends:         make([]uint64, n.slots),
	}
}

// Write sends a payload inline in a slot, spilled into the next slots, by CMA, or in fragments through the buffer.
func (w *writer) Write(head *match.Frame, payload []byte) (taken int, ok bool) {
	switch {
	case w.node.shutDown && w.to != w.node.self:
		return 0, false
	case len(payload) <= inlineSize && !w.isFull():
		s := w.nextSlot()
		if len(payload) == 8 { // a single number, for which a call of memmove would be most of the cost
			*(*[8]byte)(s.inline[:]) = [8]byte(payload)
		} else if len(payload) > 0 {
			copy(s.inline[:], payload)
		}
		w.publish(s, head, uint32(len(payload)))
		return len(payload), true
	case len(payload) <= inlineSize:
		return w.writeFragments(head, payload)
	case w.cma.id != 0:
		return w.continueCMA(payload)
	case len(payload) <= maxSpilled && w.trySpill(head, payload):
		return len(payload), true
	case w.usesCMA(head, payload):
		return 0, w.startCMA(head, payload)
	}
	w.resumeLease()
	if w.node.oversubscribed {
		w.rewind()
	}
	taken, ok = w.writeFragments(head, payload)
	w.pauseLease()
	w.prefetchRoom(taken)
	return taken, ok
}

// prefetchRoom fetches the cache lines for another message of a length, while the last one is on its way.
func (w *writer) prefetchRoom(length int) {
	if ahead := min(length, w.room()); ahead > 0 {
		cpu.PrefetchForWriting(&w.node.segment[w.buffer.start+w.offset], ahead)
	}
}

func (w *writer) writeFragments(head *match.Frame, payload []byte) (taken int, ok bool) {
	for {
		n, fits := w.writeFragment(head, payload[taken:])
		if fits {
			taken += n
			ok = true
			head = nil
		}
		if fits && taken == len(payload) || !fits && !w.makeRoom(len(payload)-taken) {
			return taken, ok
		}
	}
}

// writeFragment fills one slot, if the ring has room as far as the writer knows.
func (w *writer) writeFragment(head *match.Frame, payload []byte) (n int, fits bool) {
	if w.isFull() {
		return 0, false
	}
	s := w.nextSlot()
	if len(payload) <= inlineSize {
		n = copy(s.inline[:], payload)
		w.publish(s, head, uint32(n))
		return n, true
	}
	// Room comes in whole cache lines, so a fragment in the buffer is never short enough to pass for an inline one.
	room := w.room()
	if room == 0 {
		return 0, false
	}
	start := w.buffer.start + w.offset
	n = cpu.Copy(w.node.segment[start:start+room], payload)
	binary.LittleEndian.PutUint64(s.inline[:], uint64(start))
	w.useRoom(n)
	w.publish(s, head, uint32(n))
	return n, true
}

// useRoom moves the end of the buffer past a fragment.
func (w *writer) useRoom(length int) {
	used := roundUp(length, cacheLine)
	w.end += uint64(used)
	w.offset += used
	if w.offset == w.buffer.size {
		w.offset = 0
	}
}

// rewind starts the buffer again from its beginning if the receiver has read all of it. Where ranks share CPUs they share
// the caches too, and each of their many rings should keep to a few lines.
func (w *writer) rewind() {
	if w.offset > 0 && w.reloadConsumed() && w.start == w.end {
		w.offset = 0
	}
}

func (w *writer) isFull() bool { return int(w.written-w.consumed) == len(w.slots) }

// room returns the size of the largest fragment that the buffer can take now.
func (w *writer) room() int {
	return min(w.buffer.size-int(w.end-w.start), w.buffer.size-w.offset, fragmentSize)
}

func (w *writer) nextSlot() *slot { return &w.slots[w.written&uint32(len(w.slots)-1)] }

// writeAhead is how early the writer fetches a slot's cache line, which the receiver has had since the last lap.
const writeAhead = 4

// publish completes the next slot, shows it to the receiver, and wakes the receiver if that is armed.
func (w *writer) publish(s *slot, head *match.Frame, length uint32) {
	mask := uint32(len(w.slots) - 1)
	w.ends[w.written&mask] = w.end
	w.written++
	if head != nil {
		length |= hasHead
		head.Encode(&s.head)
	}
	s.length = length
	race.Release()
	cpu.StoreRelease(&s.sequence, w.written) // sync: slot-ready
	w.notify()
	cpu.PrefetchForWriting(&w.slots[(w.written+writeAhead)&mask].head[0], 1)
}

// makeRoom reports whether writing is worth another try. If not, the receiver wakes this rank once there is room.
func (w *writer) makeRoom(wanted int) bool {
	if wanted > inlineSize && w.lease == nil && w.takeLease() || w.reloadConsumed() {
		return true
	}
	if w.control.senderWaits.Load() != 0 {
		return false
	}
	w.control.senderWaits.Store(1) // sync: room
	return w.reloadConsumed()
}

// reloadConsumed reads how far the receiver has come, and reports whether it has moved.
func (w *writer) reloadConsumed() bool {
	consumed := w.control.consumed.Load() // sync: room
	if consumed == w.consumed {
		return false
	}
	w.consumed = consumed
	w.start = max(w.start, w.ends[(consumed-1)&uint32(len(w.slots)-1)])
	return true
}
