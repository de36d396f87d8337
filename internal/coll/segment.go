package coll

import (
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// A collective that needs scratch runs its whole algorithm once for each segment of the data:
//
//	for ; s.hasSegment(); s.segment++ {
//		part := s.cut(len(data), size)
//		...
//	}
//
// Ranks that disagree on a length disagree on the number of segments too. So each message says, with moreBit, whether
// its sender has another segment for that receiver. A rank sends just its own segments, and receives just those that
// were announced, even beyond its own last one. Every message is then received, and nobody waits for one in vain.
const (
	// nodeSegment is small enough to stay in cache between the rounds of an algorithm.
	nodeSegment = 512 * size.KiB
	// networkSegment is larger, since every segment costs round trips.
	networkSegment = size.MiB
	// segmentsInScratch is the most segments that a collective holds at a time.
	segmentsInScratch = 4
)

// segments is a step's progress through the segments of its data.
type segments struct {
	segment     int  // the current one, from 0
	lastSegment int  // the highest that this rank is known to send or receive
	exhausted   bool // the data that were last cut end before the current segment
}

// segmentSize returns the bytes of whole elements that fit in so many of the layout's segments, and at least one element.
func (s *step) segmentSize(count int) int {
	limit := count * s.sequence.layout.segmentSize
	if s.elem&(s.elem-1) == 0 { // spares short collectives a division
		return max(limit&-s.elem, s.elem)
	}
	return max(limit-limit%s.elem, s.elem)
}

func (s *step) hasSegment() bool { return s.segment <= s.lastSegment && s.broken == nil }

// cut returns the current segment of data of a length, and makes the transfers that follow belong to those data.
func (s *step) cut(length, segmentSize int) span {
	from := s.segment * segmentSize
	s.exhausted = s.segment > 0 && from >= length
	s.tag &^= moreBit
	if from+segmentSize < length {
		s.tag |= moreBit
		s.lastSegment = s.segment + 1
	}
	return span{min(from, length), min(from+segmentSize, length)}
}

// cutPart is cut for a rank's part of a buffer, and returns the segment's bytes.
func (s *step) cutPart(buf []byte, p parts, rank, segmentSize int) []byte {
	start := p.start(rank)
	segment := s.cut(p.start(rank+1)-start, segmentSize)
	return s.part(buf, span{start + segment.lo, start + segment.hi})
}

// sendsTo reports whether this rank has a message for another in the current segment.
func (s *step) sendsTo(rank int) bool { return rank != transport.ProcNull && !s.exhausted }

// hearsFrom reports whether another rank has a message for this one in the current segment.
func (s *step) hearsFrom(rank int) bool {
	return rank != transport.ProcNull && (s.segment == 0 || s.sequence.announced[rank] >= s.segment)
}

// expectMore notes that a rank has announced its next segment.
func (s *step) expectMore(rank int) {
	if s.sequence.announced == nil {
		s.sequence.announced = map[int]int{}
	}
	s.lastSegment = s.segment + 1
	s.sequence.announced[rank] = s.lastSegment
}
