package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Gather gives the root all of the ranks' send slices, which have one length, one after the other in recv.
// Elsewhere recv is ignored. The root's send may be its own part of recv.
func Gather[T any](ctx context.Context, c *Comm, send, recv []T, root int) error {
	s, err := beginRooted[T](ctx, c, callGather, len(send), root)
	if err != nil {
		return err
	}
	if c.Rank() == root {
		s.collect(elem.Bytes(send), elem.Bytes(recv), s.evenParts("recv", len(recv), len(send)))
	} else {
		s.send(elem.Bytes(send), root)
	}
	return s.end()
}

// Gatherv is Gather for parts of different lengths: rank i sends counts[i] elements. Only the root's counts are read.
func Gatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int, root int) error {
	s, err := beginRooted[T](ctx, c, callGatherv, 0, root)
	if err != nil {
		return err
	}
	if c.Rank() == root {
		s.collect(elem.Bytes(send), elem.Bytes(recv), s.countedParts("recv", len(recv), counts))
	} else {
		s.send(elem.Bytes(send), root)
	}
	return s.end()
}

// Scatter cuts the root's send into equal parts, and gives each rank its part in recv.
// Elsewhere send is ignored. The root's recv may be its own part of send.
func Scatter[T any](ctx context.Context, c *Comm, send, recv []T, root int) error {
	s, err := beginRooted[T](ctx, c, callScatter, len(recv), root)
	if err != nil {
		return err
	}
	if c.Rank() == root {
		s.deal(elem.Bytes(send), elem.Bytes(recv), s.evenParts("send", len(send), len(recv)))
	} else {
		s.expectWritable(elem.Bytes(recv))
		s.recv(elem.Bytes(recv), root)
	}
	return s.end()
}

// Scatterv is Scatter for parts of different lengths: rank i receives counts[i] elements. Only the root's counts are read.
func Scatterv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int, root int) error {
	s, err := beginRooted[T](ctx, c, callScatterv, 0, root)
	if err != nil {
		return err
	}
	if c.Rank() == root {
		s.deal(elem.Bytes(send), elem.Bytes(recv), s.countedParts("send", len(send), counts))
	} else {
		s.expectWritable(elem.Bytes(recv))
		s.recv(elem.Bytes(recv), root)
	}
	return s.end()
}

// collect is the root's side of a gather. Each part comes straight from its rank, so that no rank holds another's.
func (s *step) collect(own, all []byte, byRank parts) {
	s.expectOwnPart("send", len(own)/s.elem, byRank)
	s.expectWritable(all)
	copy(s.of(all, byRank, s.comm.Rank()), own)
	s.withEachPeer(all, byRank, true)
}

// deal is the root's side of a scatter.
func (s *step) deal(all, own []byte, byRank parts) {
	s.expectOwnPart("recv", len(own)/s.elem, byRank)
	inPlace := elem.Address(own) == elem.Address(s.of(all, byRank, s.comm.Rank()))
	if !inPlace {
		s.expectWritable(own)
	}
	s.withEachPeer(all, byRank, false)
	if !inPlace {
		copy(own, s.of(all, byRank, s.comm.Rank()))
	}
}

// withEachPeer receives or sends the part of every other rank.
func (s *step) withEachPeer(all []byte, byRank parts, receiving bool) {
	p := pipeline{step: s}
	for rank := range s.comm.Size() {
		switch {
		case rank == s.comm.Rank():
		case receiving:
			p.recv(s.of(all, byRank, rank), rank)
		default:
			p.send(s.of(all, byRank, rank), rank)
		}
	}
	p.drain()
}
