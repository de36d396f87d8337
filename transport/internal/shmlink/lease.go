package shmlink

// A sender that outgrows its narrow area takes a wide one that is free, or whose holder has nothing unread in it.
// If there is none it goes on in the narrow one, so a sender that has stopped or died holds up nobody else.

func (w *writer) takeLease() bool {
	n := w.node
	leases := array[lease](n.segment, n.leasesAt(w.to), wideAreas)
	// Free ones first, so that two busy senders do not take one area from each other.
	for _, steal := range [...]bool{false, true} {
		for nth := range leases {
			l := &leases[nth]
			word := l.word.Load()
			if (word == 0 || steal && w.isIdle(word)) && l.word.CompareAndSwap(word, w.holder()|leaseWriting) {
				w.lease = l
				w.use(area{n.wideAt(w.to, nth), wideArea})
				return true
			}
		}
	}
	return false
}

func (w *writer) holder() uint64 { return uint64(w.node.self+1) << leaseShift }

func (w *writer) isIdle(word uint64) bool {
	n, holder := w.node, int(word>>leaseShift)-1
	if word&leaseWriting != 0 || holder < 0 || holder >= n.locals {
		return false
	}
	consumed := at[cursor](n.segment, n.ringAt(holder, w.to)).consumed.Load() // sync: room
	return int32(consumed-uint32(word)) >= 0
}

// resumeLease falls back on the narrow area if the wide one has been taken. All that was in either has then been read.
func (w *writer) resumeLease() {
	if w.lease != nil && !w.lease.word.CompareAndSwap(w.leaseWord, w.holder()|leaseWriting) {
		w.lease = nil
		w.use(w.narrow)
	}
}

func (w *writer) pauseLease() {
	if w.lease != nil {
		w.leaseWord = w.holder() | uint64(w.written)
		w.lease.word.Store(w.leaseWord)
	}
}

// use switches to an area in which nothing is unread.
func (w *writer) use(a area) { w.area, w.offset, w.tail = a, 0, w.head }
