package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Bcast copies the root's buf to every rank.
func (q *Sequence) Bcast(ctx context.Context, datatype elem.Datatype, buf []byte, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Bcast, len(buf), root), root); err != nil {
		return err
	}
	if s.rank != root {
		s.expectWritable(buf)
	}
	l := &q.layout
	t := q.down.build(treeShape{l, l.all(), l.position(root), bcastFan})
	segmentSize := len(buf) // two ranks have no pipeline to fill, and no copy to share
	if s.size > 2 {
		segmentSize = s.wholeElements(min(l.segmentSize, nodeSegment))
	}
	for ; s.hasSegment(); s.segment++ {
		s.bcastTree(t, s.slice(buf, s.beginSegment(len(buf), segmentSize)))
		s.limitInFlight()
	}
	s.waitAll()
	return s.end()
}

// bcastTree passes one segment down a tree. The sends to other nodes may still be in flight when it returns.
func (s *callState) bcastTree(t *tree, data []byte) {
	s.recv(data, t.parent.rank)
	for _, child := range t.remote() {
		s.sendOverlapped(data, child.rank)
	}
	if len(data) < longMessage || len(t.local) == 1 {
		for _, child := range t.local {
			s.send(data, child)
		}
		return
	}
	remote := len(s.sequence.inFlight)
	s.startMulticast(data, t.local)
	if len(s.sequence.inFlight) > remote {
		s.waitAll() // the send buffer may be full, and the readers empty it meanwhile
	}
}
