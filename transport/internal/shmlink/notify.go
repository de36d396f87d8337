package shmlink

import "github.com/onecopy-hpc/onecopy/internal/cpu"

// A sender publishes a slot, and then reads the receiver's wake flag and its own sender bit. The receiver changes those, and
// then reads the ring. Unless each side has a memory barrier in between, both can miss the other's write.
//
// The sender's barrier would wait for the slot's cache line, which the receiver is polling. So a rank that is going to poll
// again puts the barrier off until it has nothing else to do, and then reads the flag and the bit a second time. A receiver
// that arms just as the slot is published is then woken late, at worst by the sender's background goroutine at its next tick.
//
// A rank whose own wake flag is set has no ticks, and with more ranks than CPUs they are far apart. Such a rank has the
// barrier at once.

// notify makes sure that the receiver looks at the slot that has just been published.
func (w *writer) notify() {
	if n := w.node; n.oversubscribed || n.wakeFlag.Load() != 0 {
		cpu.Fence()
	} else if !w.unfenced {
		w.unfenced = true
		n.unfenced = append(n.unfenced, w)
	}
	w.signal()
}

// signal sets the writer's sender bit, and wakes the receiver if that is armed.
func (w *writer) signal() {
	if w.senderBits.Load()&w.senderBit == 0 {
		w.senderBits.Or(w.senderBit) // sync: sender-bit
	}
	if w.receiverFlag.Load() != 0 {
		w.node.wake(w.to, w.receiverFlag)
	}
}

// pollsPerFence bounds for how long a steady flow of frames puts the barrier off.
const pollsPerFence = 64

// signalAfterFence has the barrier that notify has put off.
func (n *Node) signalAfterFence() {
	cpu.Fence()
	for _, w := range n.unfenced {
		w.unfenced = false
		w.signal()
	}
	n.unfenced = n.unfenced[:0]
}
