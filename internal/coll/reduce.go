package coll

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// Combiner sets dst to a op b, element by element. The operand a comes from the lower positions, and dst may be a or
// b.
type Combiner func(dst, a, b []byte)

// layoutFor returns the layout for a reduction. A user-defined operator may not commute, so it gets rank order.
func (q *Sequence) layoutFor(kind reduce.Kind) *layout {
	if kind == reduce.Custom {
		return q.layout.inRankOrder()
	}
	return &q.layout
}

// expectResult records a mismatch unless recv is writable, is as long as send, and either is send or does not overlap
// it.
func (s *callState) expectResult(send, recv []byte) {
	s.expectLength("recv", len(recv), len(send))
	s.expectWritable(recv)
	if elem.Overlap(send, recv) && elem.Address(send) != elem.Address(recv) {
		s.mismatchf("send and recv overlap on rank %d, and must be the same slice or lie apart", s.rank)
	}
}

// Reduce gives the root the reduction of all ranks' data.
func (q *Sequence) Reduce(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Reduce, len(send), root<<8|int(kind)), root); err != nil {
		return err
	}
	var result []byte
	if s.rank == root {
		result = recv
		s.expectResult(send, result)
	}
	l := q.layoutFor(kind)
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(len(send), s.segmentSize(1))
		var into []byte
		if result != nil {
			into = s.slice(result, segment)
		}
		s.reduceBinomial(l, l.all(), l.position(root), s.slice(send, segment), into, combine)
	}
	return s.end()
}

// reduceBinomial reduces one segment up the binomial tree over whole, and leaves the root's outcome in result. Other
// ranks keep their partial result in result, or in scratch memory if result is nil.
func (s *callState) reduceBinomial(l *layout, whole span, root int, send, result []byte, combine Combiner) {
	t := l.binomialTree(whole, root, make([]edge, 0, maxDepth))
	sum := send
	if len(t.children) > 0 {
		both := s.scratchBytes(2*len(send) - min(len(result), len(send)))
		incoming := both[:len(send)]
		if result == nil {
			result = both[len(send):]
		}
		for _, child := range slices.Backward(t.children) {
			s.recv(incoming, child.rank)
			if s.ok() {
				combineInOrder(combine, result, sum, incoming, l.self < child.subtree.lo)
				sum = result
			}
		}
	} else if l.self == root && s.ok() {
		copy(result, send)
	}
	s.send(sum, t.parent.rank)
}

func combineInOrder(combine Combiner, dst, mine, theirs []byte, mineFirst bool) {
	if mineFirst {
		combine(dst, mine, theirs)
	} else {
		combine(dst, theirs, mine)
	}
}
