package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Gather gives the root the equal parts of all ranks.
func (q *Sequence) Gather(ctx context.Context, datatype elem.Datatype, send, recv []byte, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Gather, len(send), root), root); err != nil {
		return err
	}
	var byRank parts
	if s.rank == root {
		byRank = s.evenParts("recv", len(recv), len(send))
		s.expectWritable(recv)
	}
	linear := s.size <= maxPeers
	if !linear {
		s.gatherTree(send, recv, root)
		linear = s.hasLongParts() && s.ok()
	}
	if linear {
		s.gatherLinear(send, recv, byRank, root)
	}
	return s.end()
}

// Gatherv is Gather for parts whose lengths are given by counts. It is always linear, as only the root has the counts.
func (q *Sequence) Gatherv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Gatherv, 0, root), root); err != nil {
		return err
	}
	var byRank parts
	if s.rank == root {
		byRank = s.countedParts("recv", len(recv), counts)
		s.expectOwnPart("send", len(send), byRank)
		s.expectWritable(recv)
	}
	s.gatherLinear(send, recv, byRank, root)
	return s.end()
}

// gatherLinear sends each part straight to the root, so no other rank needs memory for it.
func (s *callState) gatherLinear(own, all []byte, byRank parts, root int) {
	if s.rank != root {
		s.send(own, root)
		return
	}
	copyOwnPart(s.partOf(all, byRank, root), own)
	for rank := range s.size {
		if rank != root {
			s.recvOverlapped(s.partOf(all, byRank, rank), rank)
			s.limitInFlight()
		}
	}
	s.waitAll()
}

// maxPartInTree is the longest part that a tree forwards. Copying a longer one costs more than a message between nodes.
const maxPartInTree = 4 * size.KiB

// gatherTree gathers short parts up a tree. A rank with a long part sends an empty message instead, and waits for its
// parent's reply. The reply comes from the root if all parts are long, and otherwise tells of the mismatch.
func (s *callState) gatherTree(own, all []byte, root int) {
	l := &s.sequence.layout
	t := s.sequence.up.build(treeShape{l, l.all(), l.position(root), partsFan})
	packed := s.packSubtree(t, s.forwardedPart(len(own), maxPartInTree))
	copy(packed.part(l.self), own)
	var waiting []int
	for _, child := range t.children {
		tag := s.recv(packed.parts(child.subtree), child.rank)
		if tag&longBit != 0 {
			waiting = append(waiting, child.rank)
		}
	}
	s.send(packed.bytes, t.parent.rank)
	if s.hasLongParts() {
		s.recv(nil, t.parent.rank)
	}
	for _, child := range waiting {
		s.send(nil, child)
	}
	for position := 0; s.rank == root && position < s.size; position++ {
		copy(s.partOf(all, parts{each: packed.each}, l.rank(position)), packed.part(position))
	}
}

// packedSubtree holds an equal part for each position of a rank's subtree.
type packedSubtree struct {
	bytes       []byte
	first, each int
}

func (s *callState) packSubtree(t *tree, each int) packedSubtree {
	subtree := t.parent.subtree
	return packedSubtree{s.scratchBytes((subtree.hi - subtree.lo) * each), subtree.lo, each}
}

func (p packedSubtree) parts(of span) []byte {
	return p.bytes[(of.lo-p.first)*p.each : (of.hi-p.first)*p.each]
}

func (p packedSubtree) part(position int) []byte { return p.parts(span{position, position + 1}) }
