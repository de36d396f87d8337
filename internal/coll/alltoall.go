package coll

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Alltoall exchanges an equal part with every rank.
func (q *Sequence) Alltoall(ctx context.Context, datatype elem.Datatype, send, recv []byte) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Alltoall, len(send), 0)); err != nil {
		return err
	}
	if len(send)%(s.size*s.elem) != 0 {
		s.mismatchf("send has %d elements on rank %d, which do not make %d equal parts", len(send)/s.elem, s.rank, s.size)
	}
	byRank := s.evenParts("recv", len(recv), len(send)/s.size)
	s.alltoall(send, recv, byRank, byRank)
	return s.end()
}

// Alltoallv is Alltoall for parts whose lengths are given by counts.
func (q *Sequence) Alltoallv(ctx context.Context, datatype elem.Datatype, send, recv []byte, sendCounts, recvCounts []int) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Alltoallv, 0, 0)); err != nil {
		return err
	}
	out, in := s.countedParts("send", len(send), sendCounts), s.countedParts("recv", len(recv), recvCounts)
	if self := s.rank; s.ok() && sendCounts[self] != recvCounts[self] {
		s.mismatchf("rank %d sends itself %d elements, and expects %d", self, sendCounts[self], recvCounts[self])
	}
	s.alltoall(send, recv, out, in)
	return s.end()
}

// pairwisePeer returns this rank's partner in a round of the pairwise exchange. In size rounds each rank is paired
// with every rank once, including itself. The partners come in ascending order, wrapping around once.
func (s *callState) pairwisePeer(round int) int { return (round + s.size - s.rank) % s.size }

// alltoall always works in segments, even when it needs no scratch memory, because another rank may be working in
// place and both must agree on the messages. If send and recv overlap but are divided differently, it copies send
// first.
func (s *callState) alltoall(send, recv []byte, out, in parts) {
	s.expectWritable(recv)
	inPlace := s.ok() && elem.Overlap(send, recv)
	switch {
	case !inPlace:
	case slices.Equal(out.offsets, in.offsets):
		copy(recv, send)
	case len(send) <= maxScratch:
		send, inPlace = append(s.scratchBytes(len(send))[:0], send...), false
	default:
		send, inPlace = slices.Clone(send), false
	}
	for segmentSize := s.segmentSize(segmentsInScratch); s.hasSegment(); s.segment++ {
		if inPlace {
			s.alltoallPairwise(recv, in, segmentSize)
		} else {
			s.alltoallNonblocking(send, recv, out, in, segmentSize)
		}
	}
}

// alltoallNonblocking sends and receives one segment of every part, with many transfers in flight. In the first
// segment it also copies this rank's own part.
func (s *callState) alltoallNonblocking(send, recv []byte, out, in parts, segmentSize int) {
	p, self := pipeline{call: s}, s.rank
	for round := range s.size {
		if peer := s.pairwisePeer(round); peer != self {
			incoming := s.beginPartSegment(recv, in, peer, segmentSize)
			p.recv(incoming, peer)
			outgoing := s.beginPartSegment(send, out, peer, segmentSize)
			p.send(outgoing, peer)
		}
	}
	if s.segment == 0 {
		copy(s.partOf(recv, in, self), s.partOf(send, out, self))
	}
	p.waitAll()
}

// alltoallPairwise exchanges one segment of every part in place, with one partner at a time (pairwise exchange).
func (s *callState) alltoallPairwise(data []byte, byRank parts, segmentSize int) {
	for round := range s.size {
		if peer := s.pairwisePeer(round); peer != s.rank {
			part := s.beginPartSegment(data, byRank, peer, segmentSize)
			s.exchange(append(s.scratchBytes(len(part))[:0], part...), peer, part, peer)
		}
	}
}
