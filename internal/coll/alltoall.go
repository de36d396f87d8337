package coll

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Alltoall trades an equal part with every rank.
func (q *Sequence) Alltoall(ctx context.Context, datatype elem.Datatype, send, recv []byte) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(Alltoall, len(send), 0)); err != nil {
		return err
	}
	if len(send)%(s.size*s.elem) != 0 {
		s.spoil("send has %d elements on rank %d, which do not make %d equal parts", len(send)/s.elem, s.rank, s.size)
	}
	byRank := s.evenParts("recv", len(recv), len(send)/s.size)
	s.alltoall(send, recv, byRank, byRank)
	return s.end()
}

// Alltoallv trades a counted part with every rank.
func (q *Sequence) Alltoallv(ctx context.Context, datatype elem.Datatype, send, recv []byte, sendCounts, recvCounts []int) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(Alltoallv, 0, 0)); err != nil {
		return err
	}
	out, in := s.countedParts("send", len(send), sendCounts), s.countedParts("recv", len(recv), recvCounts)
	if self := s.rank; s.sound() && sendCounts[self] != recvCounts[self] {
		s.spoil("rank %d sends itself %d elements, and expects %d", self, sendCounts[self], recvCounts[self])
	}
	s.alltoall(send, recv, out, in)
	return s.end()
}

// opponent pairs the ranks off anew in each of size rounds, so that each meets every rank once, itself included.
// A rank's opponents come in rising order, wrapping round once.
func (s *step) opponent(round int) int { return (round + s.size - s.rank) % s.size }

// alltoall works in segments even where it needs no scratch, since each rank chooses for itself whether to work in place.
func (s *step) alltoall(send, recv []byte, out, in parts) {
	s.expectWritable(recv)
	inPlace := s.sound() && elem.Overlap(send, recv)
	switch {
	case !inPlace:
	case slices.Equal(out.offsets, in.offsets):
		copy(recv, send)
	case len(send) <= maxScratch:
		send, inPlace = append(s.workingMemory(len(send))[:0], send...), false
	default:
		send, inPlace = slices.Clone(send), false
	}
	for segmentSize := s.segmentSize(segmentsInScratch); s.hasSegment(); s.segment++ {
		if inPlace {
			s.swapSegment(recv, in, segmentSize)
		} else {
			s.tradeSegment(send, recv, out, in, segmentSize)
		}
	}
}

// tradeSegment sends one segment of every part, and receives one. The first also copies the rank's own part.
func (s *step) tradeSegment(send, recv []byte, out, in parts, segmentSize int) {
	p, self := pipeline{step: s}, s.rank
	for round := range s.size {
		if peer := s.opponent(round); peer != self {
			incoming := s.cutPart(recv, in, peer, segmentSize)
			p.recv(incoming, peer)
			outgoing := s.cutPart(send, out, peer, segmentSize)
			p.send(outgoing, peer)
		}
	}
	if s.segment == 0 {
		copy(s.of(recv, in, self), s.of(send, out, self))
	}
	p.drain()
}

// swapSegment is tradeSegment in place, with one peer at a time.
func (s *step) swapSegment(data []byte, byRank parts, segmentSize int) {
	for round := range s.size {
		if peer := s.opponent(round); peer != s.rank {
			part := s.cutPart(data, byRank, peer, segmentSize)
			s.exchange(append(s.workingMemory(len(part))[:0], part...), peer, part, peer)
		}
	}
}
