package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// minChunk returns the fewest bytes that are worth an owner of their own, who costs two messages with every other rank.
// A user-defined operator is a call for each element, and takes about ten times as long as a predefined one.
func minChunk(kind reduce.Kind) int {
	if kind == reduce.Custom {
		return 2 * size.KiB
	}
	return 16 * size.KiB
}

// Allreduce gives every rank the reduction of all ranks' data.
func (q *Sequence) Allreduce(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.beginAllToAll(ctx, q, datatype, signature(Allreduce, len(send), int(kind))); err != nil {
		return err
	}
	s.expectResult(send, recv)
	switch {
	case s.fitsSlots(len(send)):
		s.reduceSlots(send, recv, 0, combine)
	case q.layout.flat:
		s.allreduceFlat(send, recv, minChunk(kind), combine)
	case q.layout.ranks == nil || s.agreesOnOperator():
		for l := q.layoutFor(kind); s.hasSegment(); s.segment++ {
			segment := s.beginSegment(len(send), s.segmentSize())
			s.allreduceThroughLeaders(l, s.slice(send, segment), s.slice(recv, segment), combine)
		}
	}
	return s.end()
}

// allreduceFlat takes one step if the data is so short that every rank can reduce all of it, and otherwise two for each
// segment.
func (s *callState) allreduceFlat(send, recv []byte, leastChunk int, combine Combiner) {
	others, segmentSize := s.size-1, s.wholeElements(s.size*s.sequence.layout.segmentSize)
	if others*others*len(send) < 2*leastChunk && len(send) <= segmentSize && !s.prefersRoot(s.size*len(send)) {
		s.startMulticast(send, s.sequence.otherRanks())
		s.reduceFromAll(s.slice(send, span{0, len(send)}), s.slice(recv, span{0, len(send)}), elem.Overlap(send, recv), combine)
		s.waitAll()
		return
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(len(send), segmentSize)
		s.allreduceByOwners(s.slice(send, segment), s.slice(recv, segment), leastChunk, combine)
	}
}

// allreduceByOwners is a reduce-scatter and an allgather of one step each. The data is cut into chunks for the first
// ranks, their owners. Each owner reduces its chunk and multicasts the result. Long data has a chunk for every rank.
// Rank 0 is always an owner, and the only one of short data.
func (s *callState) allreduceByOwners(send, recv []byte, leastChunk int, combine Combiner) {
	elements := len(send) / s.elem
	owners := max(min(len(send)/leastChunk, elements, s.size), 1)
	chunk := func(buf []byte, owner int) []byte {
		return s.slice(buf, span{elements * owner / owners * s.elem, elements * (owner + 1) / owners * s.elem})
	}
	others := s.sequence.otherRanks()
	for _, peer := range others {
		if peer < owners {
			s.startSend(chunk(send, peer), peer)
		}
	}
	isOwner := s.rank < owners
	if isOwner {
		s.reduceFromAll(chunk(send, s.rank), chunk(recv, s.rank), elem.Overlap(send, recv), combine)
	} else {
		s.waitAll()
		s.recv(chunk(recv, 0), 0)
	}
	if s.ok() {
		if isOwner {
			s.startMulticast(chunk(recv, s.rank), others)
		}
		for _, peer := range others {
			if peer < owners && (isOwner || peer != 0) {
				s.recvOverlapped(chunk(recv, peer), peer)
			}
		}
	} else {
		s.completeAllPairs(owners)
	}
	s.waitAll()
}

// allreduceThroughLeaders reduces one segment: each team reduces to its leader, the leaders run an allreduce, and each
// leader broadcasts the result to its team.
func (s *callState) allreduceThroughLeaders(l *layout, send, recv []byte, combine Combiner) {
	q, g := s.sequence, l.leaders()
	up := q.up.build(g.teamTree(reduceFan))
	var incoming []byte
	if len(up.children) > 0 {
		incoming = s.scratchBytes(len(send))
	}
	sum := s.reduceTree(up, send, recv, incoming, combine)
	if up.parent.rank == transport.ProcNull {
		s.allreduceButterfly(g, sum, recv, combine)
	}
	s.bcastTree(q.down.build(g.teamTree(bcastFan)), recv)
}
