package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
)

// Combiner sets dst to a op b, element by element. The operand a comes from the lower positions, and dst may be a or
// b.
type Combiner func(dst, a, b []byte)

// layoutFor returns the layout for a reduction. A user-defined operator may not commute, so it gets rank order.
func (q *Sequence) layoutFor(kind reduce.Kind) *layout {
	if kind != reduce.Custom || q.layout.ranks == nil {
		return &q.layout
	}
	if q.rankOrder == nil {
		q.rankOrder = q.layout.inRankOrder()
	}
	return q.rankOrder
}

// agreesOnOperator runs a barrier with the call's tag, and reports whether all ranks have the same arguments. It comes before
// an algorithm whose pattern of messages depends on whether the operator is user-defined, since ranks that disagree would hang in that.
func (s *callState) agreesOnOperator() bool {
	s.barrier()
	return s.ok()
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
	if s.rank == root {
		s.expectResult(send, recv)
	}
	if q.layout.ranks != nil && !s.agreesOnOperator() {
		return s.end()
	}
	l := q.layoutFor(kind)
	t := q.up.build(treeShape{l, l.all(), l.position(root), reduceFan})
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(len(send), s.segmentSize())
		own := s.slice(send, segment)
		switch {
		case s.size == 1:
			copy(s.slice(recv, segment), own)
		case s.rank == root:
			s.reduceTree(t, own, s.slice(recv, segment), s.scratchBytes(len(own)), combine)
		case len(t.children) > 0:
			both := s.scratchBytes(2 * len(own))
			s.reduceTree(t, own, both[:len(own)], both[len(own):], combine)
		default:
			s.send(own, t.parent.rank)
		}
	}
	return s.end()
}

// reduceTree reduces one segment up a tree, and returns the reduction of this rank's subtree. That is own at a leaf, and
// elsewhere result, which may be own. A rank with children supplies incoming as scratch memory of the same length.
func (s *callState) reduceTree(t *tree, own, result, incoming []byte, combine Combiner) []byte {
	sum := own
	for _, child := range t.children {
		theirs := result // result can take the message as long as the sum is elsewhere
		if elem.Overlap(sum, result) {
			theirs = incoming
		}
		s.recv(theirs, child.rank)
		if s.ok() {
			combineInOrder(combine, result, sum, theirs, t.shape.layout.self < child.subtree.lo)
			sum = result
		}
	}
	s.send(sum, t.parent.rank)
	return sum
}

// reduceFromAll receives an operand from every other rank, and sets result to their reduction with own, in rank order.
// If inPlace is set, result may overlap own and the sends in flight, and is written only once those have finished.
func (s *callState) reduceFromAll(own, result []byte, inPlace bool, combine Combiner) {
	if s.size == 1 {
		copy(result, own)
		return
	}
	n, buffers := len(own), 1
	shifted := elem.Overlap(own, result) && elem.Address(own) != elem.Address(result)
	if shifted {
		buffers = 3
	} else if inPlace {
		buffers = 2
	}
	room := s.scratchBytes(buffers * n)
	incoming, partial := room[:n], result
	if inPlace {
		partial = room[n : 2*n]
	}
	if shifted {
		own = append(room[2*n:2*n], own...)
	}
	s.reduceInRankOrder(own, result, partial, incoming, combine)
}

// reduceInRankOrder is reduceFromAll with the caller's scratch memory. Partial holds the sum until the last operand has
// come. If partial is not result, the sends in flight finish before result is written.
func (s *callState) reduceInRankOrder(own, result, partial, incoming []byte, combine Combiner) {
	var sum []byte
	next := partial // takes the next message
	for rank := range s.size {
		operand := own
		if rank != s.rank {
			operand, next = next, incoming
			s.recv(operand, rank)
		}
		if rank == s.size-1 && !elem.Overlap(partial, result) && s.ok() {
			s.waitAll()
			partial = result
		}
		if rank > 0 && s.ok() {
			combine(partial, sum, operand)
			operand = partial
		}
		sum = operand
	}
}

func combineInOrder(combine Combiner, dst, mine, theirs []byte, mineFirst bool) {
	if mineFirst {
		combine(dst, mine, theirs)
	} else {
		combine(dst, theirs, mine)
	}
}
