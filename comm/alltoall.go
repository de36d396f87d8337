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
// and receives recvCounts[i] from it. Recv may overlap send, which costs a copy of send unless the parts coincide.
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

func (s *step) alltoall(send, recv []byte, out, in parts) {
	if overlap(send, recv) && s.sound() {
		if elem.Address(send) == elem.Address(recv) && slices.Equal(out.offsets, in.offsets) {
			s.swapParts(recv, in)
			return
		}
		room, memory := borrowScratch(len(send))
		defer memory.release()
		send = append(room[:0], send...)
	}
	p := pipeline{step: s}
	for round := range s.comm.Size() {
		if peer := s.comm.opponent(round); peer != s.comm.Rank() {
			p.recv(s.of(recv, in, peer), peer)
			p.send(s.of(send, out, peer), peer)
		}
	}
	copy(s.of(recv, in, s.comm.Rank()), s.of(send, out, s.comm.Rank()))
	p.drain()
}

// swapParts is alltoall in place, with room for one part.
func (s *step) swapParts(data []byte, byRank parts) {
	for round := range s.comm.Size() {
		if peer := s.comm.opponent(round); peer != s.comm.Rank() {
			part := s.of(data, byRank, peer)
			room, memory := borrowScratch(len(part))
			s.exchange(append(room[:0], part...), peer, part, peer)
			memory.release()
		}
	}
}
