package shmlink

// A sender whose small buffer is full leases one of the receiver's large buffers. It takes a free one, or steals one
// in which the holder has nothing unread. If there is none, the sender goes on with its small buffer.
// So a holder that has stopped or died never blocks another sender.

// takeLease reports whether the writer has got a large buffer.
func (w *writer) takeLease() bool {
	n := w.node
	leases := array[lease](n.segment, n.leasesAt(w.to), largeBuffers)
	// Free buffers come first, so that two busy senders do not keep stealing one buffer from each other.
	for _, steal := range [...]bool{false, true} {
		for nth := range leases {
			l := &leases[nth]
			word := l.word.Load()
			if (word == 0 || steal && w.isIdle(word)) && l.word.CompareAndSwap(word, w.holder()|leaseWriting) {
				w.lease = l
				w.switchTo(buffer{n.largeBufferAt(w.to, nth), largeBufferSize})
				return true
			}
		}
	}
	return false
}

// holder returns the bits of a lease that name this rank.
func (w *writer) holder() uint64 { return uint64(w.node.self+1) << leaseHolderShift }

// isIdle reports whether the holder of a lease is not writing, and the receiver has read all that the holder wrote.
func (w *writer) isIdle(word uint64) bool {
	n, holder := w.node, int(word>>leaseHolderShift)-1
	if word&leaseWriting != 0 || holder < 0 || holder >= n.locals {
		return false
	}
	consumed := at[ringControl](n.segment, n.ringAt(holder, w.to)).consumed.Load() // sync: room
	return int32(consumed-uint32(word)) >= 0
}

// resumeLease marks the large buffer as being written. If the buffer has been stolen, the writer returns to its small one.
// The receiver has then read all that was in either.
func (w *writer) resumeLease() {
	if w.lease == nil {
		return
	}
	kept := w.lease.word.CompareAndSwap(w.leaseWord, w.holder()|leaseWriting)
	if !kept {
		w.lease = nil
		w.switchTo(w.smallBuffer)
	}
}

// pauseLease lets another sender steal the large buffer, once the receiver has read what has been written so far.
func (w *writer) pauseLease() {
	if w.lease != nil {
		w.leaseWord = w.holder() | uint64(w.written)
		w.lease.word.Store(w.leaseWord)
	}
}

// switchTo starts to use a buffer in which nothing is unread.
func (w *writer) switchTo(b buffer) {
	w.buffer = b
	w.offset = 0
	w.start = w.end
}
