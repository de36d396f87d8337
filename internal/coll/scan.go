package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Scan gives each rank the reduction of the ranks up to and including itself.
func (q *Sequence) Scan(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Scan, len(send), int(kind))); err != nil {
		return err
	}
	s.expectLength("recv", len(recv), len(send))
	s.expectWritable(recv)
	if s.ok() {
		copy(recv, send)
	}
	for ; s.hasSegment(); s.segment++ {
		sum := s.slice(recv, s.beginSegment(len(send), s.segmentSize(1)))
		s.scanDoubling(sum, s.scratchBytes(len(sum)), combine)
	}
	return s.end()
}

// Exscan gives each rank the reduction of the ranks below itself.
func (q *Sequence) Exscan(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Exscan, len(send), int(kind))); err != nil {
		return err
	}
	if s.rank > 0 {
		s.expectLength("recv", len(recv), len(send))
		s.expectWritable(recv)
	}
	s.exscan(send, recv, combine)
	return s.end()
}

// exscan computes an inclusive scan, and shifts the results up by one rank.
func (s *callState) exscan(send, recv []byte, combine Combiner) {
	if s.rank > 0 && s.ok() && elem.Overlap(send, recv) {
		copy(recv, send) // otherwise a segment's result could overwrite a later segment of send
		send = recv
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(len(send), s.segmentSize(1))
		own := s.slice(send, segment)
		both := s.scratchBytes(2 * len(own))
		sum, incoming := both[:len(own)], both[len(own):]
		copy(sum, own)
		s.scanDoubling(sum, incoming, combine)
		var result []byte
		if s.rank > 0 {
			result = s.slice(recv, segment)
		}
		s.exchange(sum, s.rankAt(1), result, s.rankAt(-1))
	}
}

// rankAt returns the rank at a distance from this one, or ProcNull past either end.
func (s *callState) rankAt(distance int) int {
	if rank := s.rank + distance; rank >= 0 && rank < s.size {
		return rank
	}
	return transport.ProcNull
}

// scanDoubling is the Hillis-Steele scan by recursive doubling: each round doubles the number of ranks that sum
// covers. The caller supplies incoming as scratch memory of the same length.
func (s *callState) scanDoubling(sum, incoming []byte, combine Combiner) {
	for distance := 1; distance < s.size; distance *= 2 {
		from := s.rankAt(-distance)
		s.exchange(sum, s.rankAt(distance), incoming, from)
		if from != transport.ProcNull && s.ok() {
			combine(sum, incoming, sum)
		}
	}
}
