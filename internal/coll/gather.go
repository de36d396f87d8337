package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Gather gives the root equal parts.
func (q *Sequence) Gather(ctx context.Context, datatype elem.Datatype, send, recv []byte, root int) error {
	var s step
	if err := s.beginRooted(ctx, q, datatype, signature(Gather, len(send), root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.collect(send, recv, s.evenParts("recv", len(recv), len(send)))
	} else {
		s.send(send, root)
	}
	return s.end()
}

// Gatherv gives the root counted parts.
func (q *Sequence) Gatherv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, root int) error {
	var s step
	if err := s.beginRooted(ctx, q, datatype, signature(Gatherv, 0, root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.collect(send, recv, s.countedParts("recv", len(recv), counts))
	} else {
		s.send(send, root)
	}
	return s.end()
}

// Scatter deals out the root's equal parts.
func (q *Sequence) Scatter(ctx context.Context, datatype elem.Datatype, send, recv []byte, root int) error {
	var s step
	if err := s.beginRooted(ctx, q, datatype, signature(Scatter, len(recv), root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.deal(send, recv, s.evenParts("send", len(send), len(recv)))
	} else {
		s.expectWritable(recv)
		s.recv(recv, root)
	}
	return s.end()
}

// Scatterv deals out the root's counted parts.
func (q *Sequence) Scatterv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, root int) error {
	var s step
	if err := s.beginRooted(ctx, q, datatype, signature(Scatterv, 0, root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.deal(send, recv, s.countedParts("send", len(send), counts))
	} else {
		s.expectWritable(recv)
		s.recv(recv, root)
	}
	return s.end()
}

// collect is the root's side of a gather. Each part comes straight from its rank, so that no rank holds another's.
func (s *step) collect(own, all []byte, byRank parts) {
	s.expectOwnPart("send", len(own), byRank)
	s.expectWritable(all)
	copy(s.of(all, byRank, s.rank), own)
	s.withEachPeer(all, byRank, true)
}

// deal is the root's side of a scatter.
func (s *step) deal(all, own []byte, byRank parts) {
	s.expectOwnPart("recv", len(own), byRank)
	inPlace := elem.Address(own) == elem.Address(s.of(all, byRank, s.rank))
	if !inPlace {
		s.expectWritable(own)
	}
	s.withEachPeer(all, byRank, false)
	if !inPlace {
		copy(own, s.of(all, byRank, s.rank))
	}
}

// withEachPeer receives or sends the part of every other rank.
func (s *step) withEachPeer(all []byte, byRank parts, receiving bool) {
	p := pipeline{step: s}
	for rank := range s.size {
		switch {
		case rank == s.rank:
		case receiving:
			p.recv(s.of(all, byRank, rank), rank)
		default:
			p.send(s.of(all, byRank, rank), rank)
		}
	}
	p.drain()
}
