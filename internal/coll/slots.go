package coll

import (
	"github.com/onecopy-hpc/onecopy/internal/lane"
)

// fitsSlots reports whether a collective in which each rank contributes length bytes goes through the slots.
func (s *callState) fitsSlots(length int) bool {
	l := &s.sequence.layout
	return l.flat && length <= min(lane.MaxSlotPayload, l.segmentSize)
}

// allgatherSlots copies each other rank's send to that rank's part of all. A rank that does not post in time, or
// posts something else, gets a message instead. That includes a rank that disagrees and has chosen another algorithm.
func (s *callState) allgatherSlots(send, all []byte) {
	q, data := s.sequence, s.buffer(send)
	if s.fatalErr != nil {
		return
	}
	byMessage := ^uint32(1 << s.rank)
	if s.journal != nil {
		byMessage = s.smallAllgatherOnce(data.Bytes, all)
	} else if !q.withoutSlots {
		byMessage = q.group.SmallAllgather(s.sendTag(), s.datatype, data.Bytes, all, true)
	}
	if byMessage != 0 {
		s.allgatherByMessages(byMessage, data.Bytes, all)
	}
	s.posted = true
}

// allgatherByMessages exchanges data with the set of ranks whose slots were not read.
func (s *callState) allgatherByMessages(ranks uint32, send, all []byte) {
	for peer := range s.size {
		if ranks>>peer&1 != 0 {
			s.startSend(send, peer)
		}
	}
	for peer := range s.size {
		if ranks>>peer&1 != 0 {
			s.recv(all[peer*len(send):][:len(send)], peer)
		}
	}
	s.waitAll()
}

// collectSlots returns every rank's send, in rank order. The result is valid until the next collective, if s is ok.
func (s *callState) collectSlots(send []byte) []byte {
	all := s.collectedBytes(s.size * len(send))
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

// postAfterMismatch ends a collective that could have used the slots. After a mismatch other ranks may have posted, so
// every rank does, which keeps the numbers of all ranks' posts equal.
func (s *callState) postAfterMismatch() {
	if s.lockstep && !s.posted && s.fatalErr == nil {
		s.sequence.group.SmallAllgather(s.sendTag(), s.datatype, nil, nil, s.journal == nil)
	}
}
