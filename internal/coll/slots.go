package coll

import (
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/lane"
)

// In a flat layout, the collectives in which every rank waits for all others use the collective slots for short data,
// and messages for long data. Ranks that disagree on the length may choose differently. That is safe because a rank
// that has not posted in its slot is taken for late, and gets a message instead. So with either choice each rank first
// sends one message to every other, and all ranks find the mismatch.

// fitsSlots reports whether a collective in which each rank contributes length bytes goes through the slots.
func (s *callState) fitsSlots(length int) bool {
	l := &s.sequence.layout
	return l.flat && length <= min(lane.MaxSlotPayload, l.segmentSize)
}

// allgatherSlots copies each other rank's send to that rank's part of all. It counts as the first segment.
func (s *callState) allgatherSlots(send, all []byte) {
	q, data := s.sequence, s.buffer(send)
	if s.fatalErr != nil {
		return
	}
	byMessage := ^uint32(1 << s.rank)
	if !q.withoutSlots {
		byMessage = q.group.SmallAllgather(s.sendTag(), s.datatype, data.Bytes, all)
	}
	if byMessage != 0 {
		s.allgatherByMessages(byMessage, data.Bytes, all)
	}
	s.segment++
}

// allgatherByMessages exchanges data with the set of ranks whose slots were not read. It receives in pairwise order,
// because a rank that disagrees may be in a pairwise exchange.
func (s *callState) allgatherByMessages(ranks uint32, send, all []byte) {
	for peer := range s.size {
		if ranks>>peer&1 != 0 {
			s.startSend(send, peer)
		}
	}
	for round := range s.size {
		if peer := s.pairwisePeer(round); ranks>>peer&1 != 0 {
			s.recv(all[peer*len(send):][:len(send)], peer)
		}
	}
	s.waitAll()
}

// collectSlots returns every rank's send, in rank order. The result is valid until the next collective, if s is ok.
func (s *callState) collectSlots(send []byte) []byte {
	q := s.sequence
	if q.collected == nil {
		q.collected = elem.Bytes(make([]uint64, s.size*lane.MaxSlotPayload/8))
	}
	all := q.collected[:s.size*len(send)]
	s.allgatherSlots(send, all)
	copy(all[s.rank*len(send):], send)
	return all
}

// reduceSlots sets recv to the reduction, in rank order, of the bytes at an offset in every rank's send.
func (s *callState) reduceSlots(send, recv []byte, offset int, combine Combiner) {
	all := s.collectSlots(send)
	if !s.ok() {
		return
	}
	sum := all[offset:][:len(recv)]
	for rank := 1; rank < s.size; rank++ {
		combine(recv, sum, all[rank*len(send)+offset:][:len(recv)])
		sum = recv
	}
	if s.size == 1 {
		copy(recv, sum)
	}
}

// postAfterMismatch ends a collective whose data did not fit the slots. After a mismatch other ranks may have posted,
// so this rank posts too, which keeps the numbers of all ranks' posts equal.
func (s *callState) postAfterMismatch() {
	if q := s.sequence; s.mismatchErr != nil && s.fatalErr == nil && q.layout.flat {
		q.group.SmallAllgather(s.sendTag(), s.datatype, nil, nil)
	}
}
