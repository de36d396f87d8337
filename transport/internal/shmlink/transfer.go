package shmlink

import (
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// A transfer is a payload that the receiver copies from where the sender has it, and that does not pass through the ring.
// The payload of a frame can be one (cma.go), and so can a whole message (rget.go).
//
// A payload in the segment takes a plain copy, and so does one in other shared memory that the receiver can map (package sharedbuf).
// Only the receiver makes that copy, since a plain copy by a sender that is stopped halfway could not be revoked.
// Any other payload is copied by the kernel, by cross-memory attach (CMA): the receiver reads the first half with
// process_vm_readv, while the sender writes the second half with process_vm_writev. If the payload is short,
// or the sender is busy or not polling, the receiver reads both halves. The states are:
//
//	offered ──receiver──> copying ──receiver──> copied, or unsupported if CMA has failed
//	   │                     │ sender
//	   │                  revoking
//	   │                     │ receiver, which discards its copy
//	   └───either side──> declined
const (
	offered = iota + 1
	copying
	copied
	revoking
	declined
	unsupported
	stateBits = 8
)

// The states of transfer.secondHalf say who copies the second half. The sender gives the kernel the transfer's
// destination and length as its iovec, so the receiver can revoke a write that has not begun by clearing the length.
//
//	halfByReceiver ──receiver──> halfUnclaimed ──sender──> halfBySender ──sender──> halfWritten
//	      ^───────receiver────────────┘                         │
//	      ^───────sender, if its write has failed───────────────┘
const (
	halfByReceiver = iota
	halfUnclaimed
	halfBySender
	halfWritten
)

// inSegment marks a transfer's source as an offset in the segment, and not an address in the sender's memory.
const inSegment = 1 << 63

// senderCheckInterval is how often a receiver that waits for the second half checks that the sender still runs.
const senderCheckInterval = 5 * time.Millisecond

// secondHalfAt splits a payload. The receiver gets a little more than half, since it starts first.
func secondHalfAt(length int) int { return (length/2 + 4*size.KiB) &^ (cacheLine - 1) }

// change moves the transfer with an id from one state to another, and reports whether it was in the first.
func (t *transfer) change(id, from, to uint64) bool {
	return t.state.CompareAndSwap(id<<stateBits|from, id<<stateBits|to) // sync: transfer-state
}

// stateOf returns the state of the transfer with an id, or 0 if t holds another.
func (t *transfer) stateOf(id uint64) uint64 {
	if word := t.state.Load(); word>>stateBits == id { // sync: transfer-state
		return word & (1<<stateBits - 1)
	}
	return 0
}

// isBeingRead reports whether a receiver may still write to the transfer's fields.
func (t *transfer) isBeingRead() bool {
	state := t.state.Load() & (1<<stateBits - 1) // sync: transfer-state
	return state == copying || state == revoking
}

// offer starts a transfer of a payload of this rank's.
func (n *Node) offer(t *transfer, id uint64, payload []byte) {
	t.source = uint64(elem.Address(payload))
	if offset := t.source - uint64(elem.Address(n.segment)); offset < uint64(len(n.segment)) {
		t.source = inSegment | offset
	}
	var isShared bool
	t.shared, isShared = sharedbuf.Locate(payload)
	if !isShared && t.source&inSegment == 0 {
		n.collapser.Note(payload)
	}
	t.state.Store(id<<stateBits | offered) // sync: transfer-state
}

// mayTransfer reports whether the receiver may be able to copy a payload from where it lies.
func (w *writer) mayTransfer(payload []byte) bool {
	if !w.cmaUnsupported {
		return true
	}
	_, shared := sharedbuf.Locate(payload)
	return shared
}

// revoke ends a transfer for the sender, and returns its final state. Unless that is copied, the receiver does not use the payload.
func (t *transfer) revoke(id uint64) uint64 {
	for {
		switch state := t.stateOf(id); state {
		case offered:
			t.change(id, offered, declined)
		case copying:
			t.change(id, copying, revoking)
		default:
			return state
		}
	}
}

// helpCopy writes the second half of a transfer if the receiver has asked for that, and reports whether it has.
func (w *writer) helpCopy(t *transfer, id uint64, payload []byte) bool {
	wanted := t.stateOf(id) == copying && t.secondHalf.Load() == halfUnclaimed // sync: half-wanted
	return wanted && w.receiver.isAccessible() && w.receiver.writeSecondHalf(t, payload[secondHalfAt(len(payload)):])
}

// copyTransfer copies the payload of a transfer, and reports whether into now has it.
// If askSender is not nil, the sender may copy half. Calling it tells a sender that would not notice by itself.
func (r *reader) copyTransfer(t *transfer, id uint64, into []byte, askSender func()) bool {
	started := t.change(id, offered, copying)
	if !started {
		return false
	}
	outcome := uint64(copied)
	if complete := r.copyPayload(t, into, askSender); !complete {
		outcome = unsupported
	}
	stillOffered := t.change(id, copying, outcome)
	if !stillOffered {
		t.change(id, revoking, declined)
	}
	return stillOffered && outcome == copied
}

func (r *reader) copyPayload(t *transfer, into []byte, askSender func()) (complete bool) {
	source, segment := t.source, r.node.segment
	switch offset := source &^ inSegment; {
	case source != offset:
		return offset < uint64(len(segment)) && cpu.Copy(into, segment[offset:]) == len(into)
	case sharedbuf.Read(int(r.sender.info.pid), t.shared, into):
		return true
	case !r.sender.isAccessible():
		return false
	case askSender == nil || len(into) < minSplitSize:
		return r.sender.read(into, source)
	}
	half := secondHalfAt(len(into))
	t.destination.Store(uint64(elem.Address(into[half:])))
	t.length.Store(uint64(len(into) - half))
	t.secondHalf.Store(halfUnclaimed) // sync: half-wanted
	askSender()
	r.node.collapser.Note(into[half:])
	complete = r.sender.read(into[:half], source)
	writtenBySender := r.awaitSecondHalf(t)
	return complete && (writtenBySender || r.sender.read(into[half:], source+uint64(half)))
}

// minSplitSize is the length from which a second system call, on the sender's CPU, saves more than it costs.
const minSplitSize = 32 * size.KiB

// awaitSecondHalf reports whether the sender has written the second half. It returns only once the sender can write no more,
// since the buffer may then go back to its owner. The failure table cannot tell that: a rank that was evicted
// while it was stopped may go on. The wait lasts at most as long as the sender runs without finishing one system call.
// It never sleeps, because the caller holds the engine's lock.
func (r *reader) awaitSecondHalf(t *transfer) bool {
	t.secondHalf.CompareAndSwap(halfUnclaimed, halfByReceiver)
	wait := backoff.ForMemory()
	var nextCheck time.Time
	for {
		if state := t.secondHalf.Load(); state != halfBySender { // sync: half-written
			return state == halfWritten
		}
		if wait.Next(false) == backoff.Spin {
			continue
		}
		cpu.Yield()
		if now := time.Now(); now.After(nextCheck) {
			if !nextCheck.IsZero() && r.revokeSecondHalf(t) {
				return false
			}
			nextCheck = now.Add(senderCheckInterval)
		}
	}
}

// revokeSecondHalf keeps the sender from starting its write, and reports whether the sender is known not to be in the middle of it.
// A stop, a freeze or a sleep does not interrupt process_vm_writev, so a sender in such a state has finished any write that it began.
func (r *reader) revokeSecondHalf(t *transfer) bool {
	t.length.Store(0)
	return r.node.doorbell.isClosed(r.sender.info.doorbell) || activityOf(int(r.sender.info.pid)) == suspended
}
