package coll

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Allgather gives every rank the equal parts of all ranks.
func (q *Sequence) Allgather(ctx context.Context, datatype elem.Datatype, send, recv []byte) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Allgather, len(recv), 0)); err != nil {
		return err
	}
	s.allgather(send, recv, s.evenParts("recv", len(recv), len(send)))
	return s.end()
}

// Allgatherv is Allgather for parts whose lengths are given by counts.
func (q *Sequence) Allgatherv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Allgatherv, len(recv), digestOf(counts))); err != nil {
		return err
	}
	byRank := s.countedParts("recv", len(recv), counts)
	s.expectOwnPart("send", len(send), byRank)
	s.allgather(send, recv, byRank)
	return s.end()
}

// allgather works directly in recv if each node's ranks are consecutive, because every subtree's parts are then
// contiguous. Otherwise it packs the parts into scratch memory in the layout's order, one segment at a time.
func (s *callState) allgather(send, recv []byte, byRank parts) {
	l := &s.sequence.layout
	s.expectWritable(recv)
	copy(s.partOf(recv, byRank, s.rank), send)
	if l.ranks == nil {
		s.gatherAndBcast(recv, byRank)
		return
	}
	// Each segment takes a piece of every part, so that all branches of the tree are busy in every segment.
	segmentSize := s.segmentSize(segmentsInScratch)
	count := max((len(recv)+segmentSize-1)/segmentSize, 1)
	byPosition := parts{offsets: make([]int, l.size()+1)}
	piece := func(rank int) []byte {
		if count == 1 { // saves short data the divisions
			return s.partOf(recv, byRank, rank)
		}
		whole := span{byRank.start(rank) / s.elem, byRank.start(rank+1) / s.elem}
		from, to := whole.roundRobinCount(s.segment, count), whole.roundRobinCount(s.segment+1, count)
		return s.segmentOf(recv, byRank, rank, span{from * s.elem, to * s.elem})
	}
	for ; s.hasSegment(); s.segment++ {
		s.beginSegment(len(recv), segmentSize)
		for position, rank := range l.ranks {
			byPosition.offsets[position+1] = byPosition.offsets[position] + len(piece(rank))
		}
		packed := s.scratchBytes(byPosition.start(l.size()))
		copy(s.partOf(packed, byPosition, l.self), piece(s.rank))
		s.gatherAndBcast(packed, byPosition)
		for position, rank := range l.ranks {
			copy(piece(rank), s.partOf(packed, byPosition, position))
		}
	}
}

// roundRobinCount returns how many elements of the span fall to the first segments, if all elements are assigned
// round-robin to a number of segments. Pieces of these lengths fill the segments evenly, however uneven the parts are.
func (s span) roundRobinCount(first, segments int) int {
	below := func(end int) int { return end/segments*first + min(end%segments, first) }
	return below(s.hi) - below(s.lo)
}

// gatherAndBcast gathers up a binomial tree and broadcasts down it, so each byte enters a node at most twice. The
// parts are in packed in the layout's order.
func (s *callState) gatherAndBcast(packed []byte, byPosition parts) {
	l := &s.sequence.layout
	below := func(e edge) []byte {
		return s.slice(packed, span{byPosition.start(e.subtree.lo), byPosition.start(e.subtree.hi)})
	}
	t := l.binomialTree(l.all(), 0, make([]edge, 0, maxDepth))
	for _, child := range slices.Backward(t.children) {
		s.recv(below(child), child.rank)
	}
	s.send(below(t.parent), t.parent.rank)
	s.bcastBinomial(l, l.all(), 0, packed)
}
