package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Gather gives the root the equal parts of all ranks.
func (q *Sequence) Gather(ctx context.Context, datatype elem.Datatype, send, recv []byte, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Gather, len(send), root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.gatherLinear(send, recv, s.evenParts("recv", len(recv), len(send)))
	} else {
		s.send(send, root)
	}
	return s.end()
}

// Gatherv is Gather for parts whose lengths are given by counts.
func (q *Sequence) Gatherv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Gatherv, 0, root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.gatherLinear(send, recv, s.countedParts("recv", len(recv), counts))
	} else {
		s.send(send, root)
	}
	return s.end()
}

// Scatter gives each rank an equal part of the root's data.
func (q *Sequence) Scatter(ctx context.Context, datatype elem.Datatype, send, recv []byte, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Scatter, len(recv), root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.scatterLinear(send, recv, s.evenParts("send", len(send), len(recv)))
	} else {
		s.expectWritable(recv)
		s.recv(recv, root)
	}
	return s.end()
}

// Scatterv is Scatter for parts whose lengths are given by counts.
func (q *Sequence) Scatterv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Scatterv, 0, root), root); err != nil {
		return err
	}
	if s.rank == root {
		s.scatterLinear(send, recv, s.countedParts("send", len(send), counts))
	} else {
		s.expectWritable(recv)
		s.recv(recv, root)
	}
	return s.end()
}

// gatherLinear is the root's side of a linear gather. Each part comes straight from its rank, so no other rank needs
// memory for it.
func (s *callState) gatherLinear(own, all []byte, byRank parts) {
	s.expectOwnPart("send", len(own), byRank)
	s.expectWritable(all)
	copy(s.partOf(all, byRank, s.rank), own)
	s.transferParts(all, byRank, true)
}

// scatterLinear is the root's side of a linear scatter.
func (s *callState) scatterLinear(all, own []byte, byRank parts) {
	s.expectOwnPart("recv", len(own), byRank)
	inPlace := elem.Address(own) == elem.Address(s.partOf(all, byRank, s.rank))
	if !inPlace {
		s.expectWritable(own)
	}
	s.transferParts(all, byRank, false)
	if !inPlace {
		copy(own, s.partOf(all, byRank, s.rank))
	}
}

// transferParts receives or sends the part of every other rank.
func (s *callState) transferParts(all []byte, byRank parts, receiving bool) {
	p := pipeline{call: s}
	for rank := range s.size {
		switch {
		case rank == s.rank:
		case receiving:
			p.recv(s.partOf(all, byRank, rank), rank)
		default:
			p.send(s.partOf(all, byRank, rank), rank)
		}
	}
	p.waitAll()
}
