package shmlink

import (
	"encoding/binary"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// A large payload is copied once, from the sender's buffer to the receiver's, by cross-memory attach (CMA).
// Its slot carries the sender's address. The receiver reads the first half with process_vm_readv, while the sender writes
// the second half with process_vm_writev. If the sender is not polling, the receiver reads both halves.
//
// CMA is used only for a lone payload. With several in a row, or one each way, the ring's two copies keep both ranks
// just as busy, and need no pinning of pages. Where CMA fails, as when Yama or seccomp forbids it, the payload
// follows through the ring. The states of a transfer, in ringControl.cma, are:
//
//	cmaOffered ──receiver──> cmaCopying ──receiver──> cmaCopied
//	    └────────────────────────┴── either side ───> cmaUseRing, or cmaUnsupported: use the ring from now on
const (
	cmaOffered = iota + 1
	cmaCopying
	cmaCopied
	cmaUseRing
	cmaUnsupported
	cmaStateBits = 8
)

// The states of ringControl.secondHalf say who copies the second half. The sender gives the kernel the ringControl's
// destination and length as its iovec, so the receiver can revoke a write that has not begun by clearing the length.
//
//	halfUnclaimed ──sender──> halfBySender ──sender──> halfWritten
//	      │                        │ sender, if its write failed
//	      └─────receiver────> halfByReceiver
const (
	halfUnclaimed = iota + 1
	halfByReceiver
	halfBySender
	halfWritten
)

const (
	minCMASize = 32 * size.KiB
	// eagerCMATimeout is how long an eager message waits for CMA. It is short, since such a send need not wait for its receiver.
	eagerCMATimeout = 20 * time.Microsecond
	// senderCheckInterval is how often a receiver that waits for the second half checks that the sender still runs.
	senderCheckInterval = 5 * time.Millisecond
)

// cmaTransfer is the sender's side of the transfer under way.
type cmaTransfer struct {
	number      uint64    // the transfer's id << cmaStateBits, or 0 if there is no transfer
	expires     time.Time // zero for never
	unsupported bool      // no later payload tries CMA
}

// cmaNumber returns the number of the transfer that starts in a slot.
func cmaNumber(slot uint32) uint64 { return (uint64(slot) + 1) << cmaStateBits }

// secondHalfAt splits a payload. The receiver gets a little more than half, since it starts first.
func secondHalfAt(length int) int { return (length/2 + 4*size.KiB) &^ (cacheLine - 1) }

// startCMA publishes a frame with the address of its payload, and reports whether the ring had room for that.
func (w *writer) startCMA(head *match.Frame, payload []byte) bool {
	for w.isFull() {
		if !w.makeRoom(0) {
			return false
		}
	}
	w.cma = cmaTransfer{number: cmaNumber(w.written)}
	if head.Kind == match.Eager {
		w.cma.expires = time.Now().Add(eagerCMATimeout)
	}
	w.control.cma.Store(w.cma.number | cmaOffered)
	w.control.senderWaits.Store(1) // sync: room
	s := w.nextSlot()
	binary.LittleEndian.PutUint64(s.inline[:], uint64(elem.Address(payload)))
	w.publish(s, head, isCMA)
	return true
}

// continueCMA is Write while a transfer is under way.
func (w *writer) continueCMA(payload []byte) (taken int, ok bool) {
	c, number := w.control, w.cma.number
	if c.senderWaits.Load() == 0 {
		c.senderWaits.Store(1) // sync: room
	}
	switch state := c.cma.Load() - number; state { // sync: cma-state
	case cmaOffered:
		expired := !w.cma.expires.IsZero() && !time.Now().Before(w.cma.expires)
		withdrawn := expired && c.cma.CompareAndSwap(number|cmaOffered, number|cmaUseRing)
		if !withdrawn {
			return 0, false
		}
	case cmaCopying:
		mayHelp := c.secondHalf.Load() == halfUnclaimed && w.receiver.isAccessible()
		return 0, mayHelp && w.receiver.writeSecondHalf(c, payload[secondHalfAt(len(payload)):])
	case cmaCopied:
		w.cma.number = 0
		return len(payload), true
	default:
		w.cma.unsupported = state == cmaUnsupported
	}
	w.cma.number = 0
	return w.Write(nil, payload)
}

// Revoke implements match.Revoker. A receiver that is copying discards its copy, and takes the payload from the ring.
func (w *writer) Revoke() {
	number := w.cma.number
	if number == 0 {
		return
	}
	w.control.cma.CompareAndSwap(number|cmaOffered, number|cmaUseRing)
	w.control.cma.CompareAndSwap(number|cmaCopying, number|cmaUseRing)
}

// receiveByCMA copies the payload of the frame that has just been delivered, from an address in the sender's memory.
func (r *reader) receiveByCMA(source uint64) {
	c, number := r.control, cmaNumber(r.consumed)
	into := r.node.sink.Destination(r.peer)
	if into == nil || !r.sender.isAccessible() {
		answer := uint64(cmaUseRing)
		if r.sender.forbidden {
			answer = cmaUnsupported
		}
		c.cma.CompareAndSwap(number|cmaOffered, number|answer)
		return
	}
	half := secondHalfAt(len(into))
	c.destination.Store(uint64(elem.Address(into[half:])))
	c.length.Store(uint64(len(into) - half))
	c.secondHalf.Store(halfUnclaimed)
	started := c.cma.CompareAndSwap(number|cmaOffered, number|cmaCopying) // sync: cma-state
	if !started {
		return
	}
	complete := r.sender.read(into[:half], source)
	writtenBySender := r.awaitSecondHalf()
	if !writtenBySender {
		complete = complete && r.sender.read(into[half:], source+uint64(half))
	}
	if !complete {
		c.cma.CompareAndSwap(number|cmaCopying, number|cmaUnsupported)
		return
	}
	notRevoked := c.cma.CompareAndSwap(number|cmaCopying, number|cmaCopied) // sync: cma-state
	if notRevoked {
		r.node.sink.Filled(r.peer, len(into))
	}
}

// awaitSecondHalf reports whether the sender has written the second half. It returns only once the sender can write no more,
// since the buffer may then go back to its owner. The failure table cannot tell that: a rank that was evicted
// while it was stopped may go on. The wait lasts at most as long as the sender runs without finishing one system call.
// It never sleeps, because the caller holds the engine's lock.
func (r *reader) awaitSecondHalf() bool {
	c := r.control
	c.secondHalf.CompareAndSwap(halfUnclaimed, halfByReceiver)
	wait := backoff.ForMemory()
	var nextCheck time.Time
	for {
		if state := c.secondHalf.Load(); state != halfBySender { // sync: half-written
			return state == halfWritten
		}
		if wait.Next(false) == backoff.Spin {
			continue
		}
		cpu.Yield()
		if now := time.Now(); now.After(nextCheck) {
			if !nextCheck.IsZero() && r.revokeSecondHalf() {
				return false
			}
			nextCheck = now.Add(senderCheckInterval)
		}
	}
}

// revokeSecondHalf keeps the sender from starting its write, and reports whether the sender is known not to be in the middle of it.
// A stop, a freeze or a sleep does not interrupt process_vm_writev, so a sender in such a state has finished any write that it began.
func (r *reader) revokeSecondHalf() bool {
	r.control.length.Store(0)
	return r.node.doorbell.isClosed(r.sender.info.doorbell) || activityOf(int(r.sender.info.pid)) == suspended
}
