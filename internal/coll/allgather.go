package coll

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Allgather gives every rank equal parts.
func (q *Sequence) Allgather(ctx context.Context, datatype elem.Datatype, send, recv []byte) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(Allgather, len(recv), 0)); err != nil {
		return err
	}
	s.allgather(send, recv, s.evenParts("recv", len(recv), len(send)))
	return s.end()
}

// Allgatherv gives every rank counted parts.
func (q *Sequence) Allgatherv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(Allgatherv, len(recv), digestOf(counts))); err != nil {
		return err
	}
	byRank := s.countedParts("recv", len(recv), counts)
	s.expectOwnPart("send", len(send), byRank)
	s.allgather(send, recv, byRank)
	return s.end()
}

// allgather works in recv if the parts of each subtree lie next to each other there, and else in scratch.
func (s *step) allgather(send, recv []byte, byRank parts) {
	l := &s.sequence.layout
	s.expectWritable(recv)
	copy(s.of(recv, byRank, s.rank), send)
	if l.ranks == nil {
		s.gatherAndBcast(recv, byRank)
		return
	}
	// Each segment has a piece of every part, so that all branches of the tree are at work in each.
	segmentSize := s.segmentSize(segmentsInScratch)
	count := max((len(recv)+segmentSize-1)/segmentSize, 1)
	byPosition := parts{offsets: make([]int, l.size()+1)}
	piece := func(rank int) []byte {
		if count == 1 { // spares short data the divisions
			return s.of(recv, byRank, rank)
		}
		whole := span{byRank.start(rank) / s.elem, byRank.start(rank+1) / s.elem}
		from, to := whole.dealt(s.segment, count), whole.dealt(s.segment+1, count)
		return s.segmentOf(recv, byRank, rank, span{from * s.elem, to * s.elem})
	}
	for ; s.hasSegment(); s.segment++ {
		s.cut(len(recv), segmentSize)
		for position, rank := range l.ranks {
			byPosition.offsets[position+1] = byPosition.offsets[position] + len(piece(rank))
		}
		line := s.workingMemory(byPosition.start(l.size()))
		copy(s.of(line, byPosition, l.self), piece(s.rank))
		s.gatherAndBcast(line, byPosition)
		for position, rank := range l.ranks {
			copy(piece(rank), s.of(line, byPosition, position))
		}
	}
}

// dealt returns how many of a span's elements go to the first segments, when all elements are dealt in turn to so many
// segments. Pieces of these lengths fill the segments evenly, whatever the lengths of the parts.
func (s span) dealt(first, segments int) int {
	below := func(end int) int { return end/segments*first + min(end%segments, first) }
	return below(s.hi) - below(s.lo)
}

// gatherAndBcast gathers up a tree and broadcasts down it, so each byte enters a node at most twice.
// The line has the parts in the order of the layout.
func (s *step) gatherAndBcast(line []byte, byPosition parts) {
	l := &s.sequence.layout
	below := func(e edge) []byte {
		return s.part(line, span{byPosition.start(e.below.lo), byPosition.start(e.below.hi)})
	}
	var room [maxDepth]edge
	t := l.tree(l.all(), 0, room[:0])
	for _, child := range slices.Backward(t.children) {
		s.recv(below(child), child.rank)
	}
	s.send(below(t.parent), t.parent.rank)
	s.bcast(l, l.all(), 0, line)
}
