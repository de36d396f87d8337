package shmlink

import (
	"time"

	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// The large payload of a Data frame, or of an Eager frame from shared memory, is offered as the ring's own transfer (transfer.go),
// and the frame's slot has only its head. No later frame passes it. If the receiver declines, or CMA fails, as when Yama or
// seccomp forbids it, the payload follows through the ring.
const (
	minCMASize = 32 * size.KiB
	// eagerCMATimeout is how long an eager message waits for CMA. It is short, since such a send need not wait for its receiver.
	eagerCMATimeout = 20 * time.Microsecond
)

// frameTransfer is the sender's side of the ring's transfer.
type frameTransfer struct {
	id      uint64    // 0 if there is no transfer
	expires time.Time // zero for never
}

// frameTransferID returns the id of the transfer that starts in a slot.
func frameTransferID(slot uint32) uint64 { return uint64(slot) + 1 }

// usesCMA reports whether a frame's payload is worth a transfer. For an eager message, the ring's two copies overlap, and are
// as fast as the kernel's one. So only a plain copy from a shared buffer is worth waiting for, and only if the receiver is likely to run.
func (w *writer) usesCMA(head *match.Frame, payload []byte) bool {
	if len(payload) < minCMASize || head == nil {
		return false
	}
	if head.Kind != match.Eager {
		return w.mayTransfer(payload)
	}
	_, shared := sharedbuf.Locate(payload)
	return shared && !w.node.oversubscribed
}

// startCMA publishes a frame's head and offers its payload, and reports whether the ring had room for that.
func (w *writer) startCMA(head *match.Frame, payload []byte) bool {
	for w.isFull() {
		if !w.makeRoom(0) {
			return false
		}
	}
	w.cma = frameTransfer{id: frameTransferID(w.written)}
	if head.Kind == match.Eager {
		w.cma.expires = time.Now().Add(eagerCMATimeout)
	}
	w.node.offer(&w.control.transfer, w.cma.id, payload)
	w.control.senderWaits.Store(1) // sync: room
	w.publish(w.nextSlot(), head, isCMA)
	return true
}

// continueCMA is Write while the ring's transfer is under way.
func (w *writer) continueCMA(payload []byte) (taken int, ok bool) {
	t, id := &w.control.transfer, w.cma.id
	if w.control.senderWaits.Load() == 0 {
		w.control.senderWaits.Store(1) // sync: room
	}
	switch t.stateOf(id) {
	case offered:
		expired := !w.cma.expires.IsZero() && !time.Now().Before(w.cma.expires)
		withdrawn := expired && t.change(id, offered, declined)
		if !withdrawn {
			return 0, false
		}
	case copying:
		return 0, w.helpCopy(t, id, payload)
	case revoking: // the transfer cannot be used again until the receiver has let go of it
		return 0, false
	case copied:
		w.cma.id = 0
		return len(payload), true
	case unsupported:
		w.cmaUnsupported = true
	}
	w.cma.id = 0
	return w.Write(nil, payload)
}

// Revoke implements match.Revoker.
func (w *writer) Revoke() {
	if w.cma.id != 0 {
		w.control.transfer.revoke(w.cma.id)
	}
}

// receiveByCMA copies the payload of the frame that has just been delivered.
func (r *reader) receiveByCMA() {
	t, id := &r.control.transfer, frameTransferID(r.consumed)
	into := r.node.sink.Destination(r.peer)
	if into == nil {
		t.change(id, offered, declined)
		return
	}
	var askSender func()
	if r.senderMayHelp() {
		askSender = func() {} // the sender watches this transfer whenever it polls
	}
	if complete := r.copyTransfer(t, id, into, askSender); complete {
		r.node.sink.Filled(r.peer, len(into))
	}
}

// senderMayHelp reports whether the sender is likely to have a CPU, and nothing better to do with it than to copy half.
// If data is on its way in the other direction too, each rank does best to copy what it receives.
func (r *reader) senderMayHelp() bool {
	w := r.node.writers[r.from]
	return !r.node.oversubscribed && (w == nil || w.exposed == 0 && w.cma.id == 0)
}
