package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Scatter gives each rank an equal part of the root's data.
func (q *Sequence) Scatter(ctx context.Context, datatype elem.Datatype, send, recv []byte, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Scatter, len(recv), root), root); err != nil {
		return err
	}
	var byRank parts
	if s.rank == root {
		byRank = s.evenParts("send", len(send), len(recv))
	}
	own := s.scatterTarget(send, recv, byRank, root)
	// With several ranks on a node, even a small tree saves messages between nodes.
	linear := s.size <= maxPeers && (q.layout.nodes() == 1 || q.layout.nodes() == s.size)
	if !linear {
		s.scatterTree(send, own, len(recv), root)
		linear = s.hasLongParts()
	}
	if linear {
		s.scatterLinear(send, own, byRank, root)
	}
	return s.end()
}

// Scatterv is Scatter for parts whose lengths are given by counts. It is always linear, as only the root has the counts.
func (q *Sequence) Scatterv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Scatterv, 0, root), root); err != nil {
		return err
	}
	var byRank parts
	if s.rank == root {
		byRank = s.countedParts("send", len(send), counts)
		s.expectOwnPart("recv", len(recv), byRank)
	}
	s.scatterLinear(send, s.scatterTarget(send, recv, byRank, root), byRank, root)
	return s.end()
}

// scatterTarget returns where this rank's part is to be written: recv, which it checks, or nil on a root that works in
// place.
func (s *callState) scatterTarget(all, recv []byte, byRank parts, root int) []byte {
	if s.rank == root && elem.Address(recv) == elem.Address(s.partOf(all, byRank, root)) {
		return nil
	}
	s.expectWritable(recv)
	return recv
}

// scatterLinear sends each part straight from the root. The root copies its own part while the others travel, unless
// that would overwrite them.
func (s *callState) scatterLinear(all, own []byte, byRank parts, root int) {
	if s.rank != root {
		s.recv(own, root)
		return
	}
	for rank := range s.size {
		if rank != root {
			s.sendOverlapped(s.partOf(all, byRank, rank), rank)
			s.limitInFlight()
		}
	}
	if elem.Overlap(own, all) {
		s.waitAll()
	}
	copyOwnPart(own, s.partOf(all, byRank, root))
	s.waitAll()
}

// scatterTree scatters short parts of each bytes down a tree. For long parts it passes down empty messages with longBit.
// Every rank follows the root's choice, even if its own length disagrees.
func (s *callState) scatterTree(all, own []byte, each, root int) {
	l := &s.sequence.layout
	t := s.sequence.down.build(treeShape{l, l.all(), l.position(root), partsFan})
	packed := s.packSubtree(t, s.forwardedPart(each, maxPartInTree))
	if s.rank == root {
		for position := range s.size {
			copy(packed.part(position), s.partOf(all, parts{each: packed.each}, l.rank(position)))
		}
	} else {
		tag := s.recv(packed.bytes, t.parent.rank)
		s.tag = s.tag&^longBit | tag&longBit
	}
	for _, child := range t.children {
		s.send(packed.parts(child.subtree), child.rank)
	}
	if s.ok() {
		copy(own, packed.part(l.self))
	}
}
