package comm

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Alltoall cuts send into equal parts, and gives part j of rank i to rank j, as part i of its recv.
// Recv has the same length, and may be send.
func Alltoall[T any](ctx context.Context, c *Comm, send, recv []T) error {
	s, err := begin[T](ctx, c, callAlltoall, len(send), 0)
	if err != nil {
		return err
	}
	if len(send)%c.Size() != 0 {
		s.spoil("send has %d elements on rank %d, which do not make %d equal parts", len(send), c.Rank(), c.Size())
	}
	byRank := s.evenParts("recv", len(recv), len(send)/c.Size())
	s.alltoall(elem.Bytes(send), elem.Bytes(recv), byRank, byRank)
	return s.end()
}

// Alltoallv is Alltoall for parts of different lengths: the caller sends sendCounts[i] elements to rank i,
// and receives recvCounts[i] from it. Recv may overlap send, which costs a copy of send if the two counts differ.
func Alltoallv[T any](ctx context.Context, c *Comm, send, recv []T, sendCounts, recvCounts []int) error {
	s, err := begin[T](ctx, c, callAlltoallv, 0, 0)
	if err != nil {
		return err
	}
	out, in := s.countedParts("send", len(send), sendCounts), s.countedParts("recv", len(recv), recvCounts)
	if self := c.Rank(); s.sound() && sendCounts[self] != recvCounts[self] {
		s.spoil("rank %d sends itself %d elements, and expects %d", self, sendCounts[self], recvCounts[self])
	}
	s.alltoall(elem.Bytes(send), elem.Bytes(recv), out, in)
	return s.end()
}

// opponent pairs the ranks off anew in each of Size rounds, so that each meets every rank once, itself included.
// A rank's opponents come in rising order, wrapping round once.
func (c *Comm) opponent(round int) int { return (round + c.Size() - c.Rank()) % c.Size() }

// alltoall works in segments even where it needs no scratch, since each rank chooses for itself whether to work in place.
func (s *step) alltoall(send, recv []byte, out, in parts) {
	s.expectWritable(recv)
	inPlace := s.sound() && overlap(send, recv)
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
	p, self := pipeline{step: s}, s.comm.Rank()
	for round := range s.comm.Size() {
		if peer := s.comm.opponent(round); peer != self {
			incoming := s.cut(in.size(peer), segmentSize)
			p.recv(s.segmentOf(recv, in, peer, incoming), peer)
			outgoing := s.cut(out.size(peer), segmentSize)
			p.send(s.segmentOf(send, out, peer, outgoing), peer)
		}
	}
	if s.segment == 0 {
		copy(s.of(recv, in, self), s.of(send, out, self))
	}
	p.drain()
}

// swapSegment is tradeSegment in place, with one peer at a time.
func (s *step) swapSegment(data []byte, byRank parts, segmentSize int) {
	for round := range s.comm.Size() {
		if peer := s.comm.opponent(round); peer != s.comm.Rank() {
			segment := s.cut(byRank.size(peer), segmentSize)
			part := s.segmentOf(data, byRank, peer, segment)
			s.exchange(append(s.workingMemory(len(part))[:0], part...), peer, part, peer)
		}
	}
}
