package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Scan gives each rank the combination of the ranks up to itself.
func (q *Sequence) Scan(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(Scan, len(send), int(kind))); err != nil {
		return err
	}
	s.expectLength("recv", len(recv), len(send))
	s.expectWritable(recv)
	if s.sound() {
		copy(recv, send)
	}
	for ; s.hasSegment(); s.segment++ {
		sum := s.part(recv, s.cut(len(send), s.segmentSize(1)))
		s.scan(sum, s.workingMemory(len(sum)), combine)
	}
	return s.end()
}

// Exscan gives each rank the combination of the ranks below itself.
func (q *Sequence) Exscan(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s step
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

// exscan passes each rank's scan on to the next rank.
func (s *step) exscan(send, recv []byte, combine Combiner) {
	if s.rank > 0 && s.sound() && elem.Overlap(send, recv) {
		copy(recv, send) // else a segment's result could overwrite a later segment of send
		send = recv
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.cut(len(send), s.segmentSize(1))
		own := s.part(send, segment)
		both := s.workingMemory(2 * len(own))
		sum, incoming := both[:len(own)], both[len(own):]
		copy(sum, own)
		s.scan(sum, incoming, combine)
		var result []byte
		if s.rank > 0 {
			result = s.part(recv, segment)
		}
		s.exchange(sum, s.neighbour(1), result, s.neighbour(-1))
	}
}

// neighbour returns the rank at a distance from this one, or ProcNull past either end.
func (s *step) neighbour(distance int) int {
	if rank := s.rank + distance; rank >= 0 && rank < s.size {
		return rank
	}
	return transport.ProcNull
}

// scan doubles in each round the run of ranks that sum covers. Incoming is scratch of the same length.
func (s *step) scan(sum, incoming []byte, combine Combiner) {
	for distance := 1; distance < s.size; distance *= 2 {
		from := s.neighbour(-distance)
		if s.exchange(sum, s.neighbour(distance), incoming, from); from != transport.ProcNull && s.sound() {
			combine(sum, incoming, sum)
		}
	}
}
