package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// ReduceScatter gives each rank an equal part of the reduction of all ranks' data.
func (q *Sequence) ReduceScatter(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(ReduceScatter, len(send), int(kind))); err != nil {
		return err
	}
	s.reduceScatter(send, recv, s.evenParts("send", len(send), len(recv)), combine)
	return s.end()
}

// ReduceScatterv is ReduceScatter for parts whose lengths are given by counts.
func (q *Sequence) ReduceScatterv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(ReduceScatterv, len(send), digestOf(counts)<<8|int(kind))); err != nil {
		return err
	}
	byRank := s.countedParts("send", len(send), counts)
	s.expectOwnPart("recv", len(recv), byRank)
	s.reduceScatter(send, recv, byRank, combine)
	return s.end()
}

func (s *callState) reduceScatter(send, recv []byte, byRank parts, combine Combiner) {
	self, longest, segmentSize := s.rank, byRank.longest(), s.segmentSize(1)
	s.expectWritable(recv)
	result := recv
	if s.ok() && longest > segmentSize && s.startsWithinPart(recv, send, byRank) {
		// Writing a segment's result to recv would overwrite a later segment of send before it is sent. Collect the
		// result in this rank's own part of send instead.
		result = s.partOf(send, byRank, self)
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(longest, segmentSize)
		into := result[min(segment.lo, len(result)):min(segment.hi, len(result))]
		s.reduceScatterPairwise(send, into, byRank, segment, combine)
	}
	if s.ok() && elem.Address(result) != elem.Address(recv) {
		copy(recv, result)
	}
}

// startsWithinPart reports whether a slice starts in a part of buf, and not at that part's start.
func (s *callState) startsWithinPart(slice, buf []byte, byRank parts) bool {
	for rank := range s.size {
		part := s.partOf(buf, byRank, rank)
		if elem.Overlap(slice, part) && elem.Address(slice) > elem.Address(part) {
			return true
		}
	}
	return false
}

// reduceScatterPairwise reduces one segment by pairwise exchange, in which each byte travels once. The partners come
// as an ascending run of high ranks and then an ascending run of low ranks. Each run has its own partial result, which
// preserves rank order for operators that do not commute.
func (s *callState) reduceScatterPairwise(send, recv []byte, byRank parts, segment span, combine Combiner) {
	n := len(recv)
	room := s.scratchBytes(3 * n)
	low, high, incoming := room[:n], room[n:2*n], room[2*n:]
	firstHigh := s.pairwisePeer(0)
	for round := range s.size {
		peer, sum := s.pairwisePeer(round), high
		if peer < firstHigh {
			sum = low
		}
		theirs := s.segmentOf(send, byRank, peer, segment)
		if peer != s.rank {
			s.exchange(theirs, peer, incoming, peer)
			theirs = incoming
		}
		switch {
		case !s.ok():
		case peer == firstHigh || peer == 0:
			copy(sum, theirs)
		default:
			combine(sum, sum, theirs)
		}
	}
	switch {
	case !s.ok():
	case firstHigh == 0:
		copy(recv, high)
	default:
		combine(recv, low, high)
	}
}
