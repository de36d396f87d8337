package coll

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// Combiner sets dst to a op b, element by element, where a comes from lower positions. Dst may be a or b.
type Combiner func(dst, a, b []byte)

// layoutFor keeps to the order of the ranks for an operator that may not commute.
func (q *Sequence) layoutFor(kind reduce.Kind) *layout {
	if kind == reduce.Custom {
		return q.layout.inRankOrder()
	}
	return &q.layout
}

// expectResult spoils the step unless recv can take the result of combining send, element by element.
func (s *step) expectResult(send, recv []byte) {
	s.expectLength("recv", len(recv), len(send))
	s.expectWritable(recv)
	if elem.Overlap(send, recv) && elem.Address(send) != elem.Address(recv) {
		s.spoil("send and recv overlap on rank %d, and must be the same slice or lie apart", s.rank)
	}
}

// Reduce combines up a tree, to the root.
func (q *Sequence) Reduce(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner, root int) error {
	var s step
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
		segment := s.cut(len(send), s.segmentSize(1))
		var into []byte
		if result != nil {
			into = s.part(result, segment)
		}
		s.reduce(l, l.all(), l.position(root), s.part(send, segment), into, combine)
	}
	return s.end()
}

// reduce combines one segment up a tree. Result is where this rank may work, and where the root's ends up; nil takes scratch.
func (s *step) reduce(l *layout, whole span, root int, send, result []byte, combine Combiner) {
	var room [maxDepth]edge
	t := l.tree(whole, root, room[:0])
	sum := send
	if len(t.children) > 0 {
		both := s.workingMemory(2*len(send) - min(len(result), len(send)))
		incoming := both[:len(send)]
		if result == nil {
			result = both[len(send):]
		}
		for _, child := range slices.Backward(t.children) {
			if s.recv(incoming, child.rank); s.sound() {
				inOrder(combine, result, sum, incoming, l.self < child.below.lo)
				sum = result
			}
		}
	} else if l.self == root && s.sound() {
		copy(result, send)
	}
	s.send(sum, t.parent.rank)
}

func inOrder(combine Combiner, dst, mine, theirs []byte, mineFirst bool) {
	if mineFirst {
		combine(dst, mine, theirs)
	} else {
		combine(dst, theirs, mine)
	}
}
