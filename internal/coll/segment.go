package coll

import (
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// A collective that needs scratch memory, or pipelines its data, runs its whole algorithm once for each segment of the data:
//
//	for ; s.hasSegment(); s.segment++ {
//		segment := s.beginSegment(len(data), size)
//		...
//	}
//
// Ranks that disagree on a length may also disagree on the number of segments. So each message announces, with
// moreBit, whether its sender has another segment for that receiver. A rank sends only its own segments, and receives
// exactly those that were announced, even beyond its own last one. Every message is then received, and no rank waits
// for a message that will not be sent.
const (
	// nodeSegment fits the send buffer, and stays in cache between the steps of an algorithm.
	nodeSegment = lane.MaxBuffered
	// networkSegment is larger, since every segment costs round trips.
	networkSegment = size.MiB
	// segmentsInScratch is the most segments that a collective holds at a time.
	segmentsInScratch = 4
)

// segments is a collective's progress through the segments of its data.
type segments struct {
	segment     int  // the current one, from 0
	lastSegment int  // the highest that this rank is known to send or receive
	exhausted   bool // the data given to the last beginSegment ends before the current segment
	// lockstep says that all ranks find a mismatch in the same segment (flat.go). They stop there, and need no announcements.
	lockstep bool
}

// segmentSize returns the layout's segment size, in whole elements.
func (s *callState) segmentSize() int { return s.wholeElements(s.sequence.layout.segmentSize) }

// wholeElements rounds a number of bytes down to whole elements, but to at least one.
func (s *callState) wholeElements(limit int) int {
	if s.elem&(s.elem-1) == 0 { // a power of two, which saves short collectives a division
		return max(limit&-s.elem, s.elem)
	}
	return max(limit-limit%s.elem, s.elem)
}

func (s *callState) hasSegment() bool {
	return s.segment <= s.lastSegment && s.fatalErr == nil && (s.segment == 0 || s.mismatchErr == nil || !s.lockstep)
}

// beginSegment returns the byte range of the current segment of data that is length bytes long. It also sets moreBit
// and exhausted for the transfers that follow, which must therefore be of that data.
func (s *callState) beginSegment(length, segmentSize int) span {
	from := s.segment * segmentSize
	s.exhausted = s.segment > 0 && from >= length
	s.tag &^= moreBit
	if from+segmentSize < length {
		s.tag |= moreBit
		s.lastSegment = s.segment + 1
	}
	return span{min(from, length), min(from+segmentSize, length)}
}

// beginPartSegment is beginSegment for one rank's part of a buffer, and returns the segment's bytes.
func (s *callState) beginPartSegment(buf []byte, p parts, rank, segmentSize int) []byte {
	start := p.start(rank)
	segment := s.beginSegment(p.start(rank+1)-start, segmentSize)
	return s.slice(buf, span{start + segment.lo, start + segment.hi})
}

// sendsTo reports whether this rank has a message for another in the current segment.
func (s *callState) sendsTo(rank int) bool {
	return rank != transport.ProcNull && !s.exhausted && s.fatalErr == nil
}

// receivesFrom reports whether another rank has a message for this one in the current segment.
func (s *callState) receivesFrom(rank int) bool {
	return rank != transport.ProcNull && s.fatalErr == nil && (s.segment == 0 || s.lockstep || s.sequence.announced[rank] >= s.segment)
}

// expectMore notes that a rank has announced its next segment.
func (s *callState) expectMore(rank int) {
	if s.sequence.announced == nil {
		s.sequence.announced = map[int]int{}
	}
	s.lastSegment = s.segment + 1
	s.sequence.announced[rank] = s.lastSegment
}
