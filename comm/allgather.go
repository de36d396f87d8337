package comm

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Allgather gives every rank all of the ranks' send slices, which have one length, one after the other in recv.
// Send may be the caller's own part of recv.
func Allgather[T any](ctx context.Context, c *Comm, send, recv []T) error {
	s, err := begin[T](ctx, c, callAllgather, len(recv), 0)
	if err != nil {
		return err
	}
	s.allgather(elem.Bytes(send), elem.Bytes(recv), s.evenParts("recv", len(recv), len(send)))
	return s.end()
}

// Allgatherv is Allgather for parts of different lengths: rank i sends counts[i] elements. All ranks give the same counts.
func Allgatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int) error {
	s, err := begin[T](ctx, c, callAllgatherv, len(recv), digestOf(counts))
	if err != nil {
		return err
	}
	byRank := s.countedParts("recv", len(recv), counts)
	s.expectOwnPart("send", len(send), byRank)
	s.allgather(elem.Bytes(send), elem.Bytes(recv), byRank)
	return s.end()
}

// allgather works in recv if the parts of each subtree lie next to each other there, and else in scratch.
func (s *step) allgather(send, recv []byte, byRank parts) {
	l := &s.comm.layout
	s.expectWritable(recv)
	copy(s.of(recv, byRank, s.comm.Rank()), send)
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
		copy(s.of(line, byPosition, l.self), piece(s.comm.Rank()))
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
	l := &s.comm.layout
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
