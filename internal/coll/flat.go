package coll

import "github.com/onecopy-hpc/onecopy/internal/size"

// In a flat layout, the collectives in which every rank waits for all others choose among three ways by the length:
// the collective slots (slots.go), through rank 0, or directly between all ranks. Ranks that disagree on the length may
// choose differently. So in each way, rank 0 hears from every rank and every rank from rank 0, and all find the mismatch.
// By the end of that segment each rank has sent exactly one message to every other, and there they all stop.

// messageCost is about as many bytes as a rank can pass on in the time that a message costs after a context switch.
const messageCost = size.KiB

// prefersRoot reports whether the data is to go through rank 0, given the bytes that rank 0 would then handle. That takes
// two messages for each rank and not one for each pair, but only one rank works at a time. So it pays if the ranks have
// to share cores anyway. Reductions give the same result either way.
func (s *callState) prefersRoot(bytes int) bool {
	const minRanks = 5
	q := s.sequence
	return q.layout.flat && s.size >= minRanks && bytes <= min(s.size*s.size*messageCost, q.layout.segmentSize) &&
		q.group.Oversubscribed()
}

// exchangeWithRoot is the part of a rank other than 0 in a collective that goes through rank 0. Recv may overlap send.
func (s *callState) exchangeWithRoot(send, recv []byte) {
	s.send(send, 0)
	s.recv(recv, 0)
	if !s.ok() {
		s.completeAllPairs(1)
		s.waitAll()
	}
}

// completeAllPairs follows a mismatch. This rank has sent only to the first ranks, and unless it is among those, it has
// received only from rank 0. The caller must wait for the sends.
func (s *callState) completeAllPairs(first int) {
	for peer := first; peer < s.size; peer++ {
		if peer != s.rank {
			s.startSend(nil, peer)
		}
	}
	for peer := 1; peer < s.size && s.rank >= first; peer++ {
		if peer != s.rank {
			s.recv(nil, peer)
		}
	}
}
