package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// ReduceScatter gives each rank an equal part of the combination of all.
func (q *Sequence) ReduceScatter(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(ReduceScatter, len(send), int(kind))); err != nil {
		return err
	}
	s.reduceScatter(send, recv, s.evenParts("send", len(send), len(recv)), combine)
	return s.end()
}

// ReduceScatterv gives each rank a counted part of the combination of all.
func (q *Sequence) ReduceScatterv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, kind reduce.Kind, combine Combiner) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(ReduceScatterv, len(send), digestOf(counts)<<8|int(kind))); err != nil {
		return err
	}
	byRank := s.countedParts("send", len(send), counts)
	s.expectOwnPart("recv", len(recv), byRank)
	s.reduceScatter(send, recv, byRank, combine)
	return s.end()
}

func (s *step) reduceScatter(send, recv []byte, byRank parts, combine Combiner) {
	self, longest, segmentSize := s.rank, byRank.longest(), s.segmentSize(1)
	s.expectWritable(recv)
	result := recv
	if s.sound() && longest > segmentSize && s.startsWithinPart(recv, send, byRank) {
		// A segment's result would overwrite a later segment of that part before it is sent.
		result = s.of(send, byRank, self)
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.cut(longest, segmentSize)
		into := result[min(segment.lo, len(result)):min(segment.hi, len(result))]
		s.reduceScatterSegment(send, into, byRank, segment, combine)
	}
	if s.sound() && elem.Address(result) != elem.Address(recv) {
		copy(recv, result)
	}
}

// startsWithinPart reports whether a slice starts in a part of buf, and not at that part's start.
func (s *step) startsWithinPart(slice, buf []byte, byRank parts) bool {
	for rank := range s.size {
		part := s.of(buf, byRank, rank)
		if elem.Overlap(slice, part) && elem.Address(slice) > elem.Address(part) {
			return true
		}
	}
	return false
}

// reduceScatterSegment trades parts with every rank, so each byte travels once. The opponents come as a run of high
// ranks and then a run of low ones. Each run has its own sum, which keeps the order for operators that do not commute.
func (s *step) reduceScatterSegment(send, recv []byte, byRank parts, segment span, combine Combiner) {
	n := len(recv)
	room := s.workingMemory(3 * n)
	low, high, incoming := room[:n], room[n:2*n], room[2*n:]
	firstHigh := s.opponent(0)
	for round := range s.size {
		peer, sum := s.opponent(round), high
		if peer < firstHigh {
			sum = low
		}
		theirs := s.segmentOf(send, byRank, peer, segment)
		if peer != s.rank {
			s.exchange(theirs, peer, incoming, peer)
			theirs = incoming
		}
		switch {
		case !s.sound():
		case peer == firstHigh || peer == 0:
			copy(sum, theirs)
		default:
			combine(sum, sum, theirs)
		}
	}
	switch {
	case !s.sound():
	case firstHigh == 0:
		copy(recv, high)
	default:
		combine(recv, low, high)
	}
}
