package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Barrier returns once every rank has called it.
func (q *Sequence) Barrier(ctx context.Context) error {
	var s step
	if err := s.begin(ctx, q, 1, signature(Barrier, 0, 0)); err != nil {
		return err
	}
	s.barrier()
	return s.end()
}

// BarrierOn is a barrier on a channel of its own, which works whatever has become of the other collectives.
func (q *Sequence) BarrierOn(ctx context.Context, channel *transport.Channel) error {
	var s step
	s.prepare(ctx, q, 1, signature(Barrier, 0, 0))
	s.channel = channel
	s.barrier()
	return s.broken
}

func (s *step) barrier() {
	if l := &s.sequence.layout; l.isFew() {
		s.share(nil, nil, nil)
		return
	}
	s.allreduce(&s.sequence.layout, nil, nil, func(_, _, _ []byte) {})
}

// Bcast copies the root's buf down a tree.
func (q *Sequence) Bcast(ctx context.Context, datatype elem.Datatype, buf []byte, root int) error {
	var s step
	if err := s.beginRooted(ctx, q, datatype, signature(Bcast, len(buf), root), root); err != nil {
		return err
	}
	if s.rank != root {
		s.expectWritable(buf)
	}
	s.bcast(&q.layout, q.layout.all(), q.layout.position(root), buf)
	return s.end()
}

func (s *step) bcast(l *layout, whole span, root int, data []byte) {
	var room [maxDepth]edge
	t := l.tree(whole, root, room[:0])
	s.recv(data, t.parent.rank)
	for _, child := range t.children {
		s.send(data, child.rank)
	}
}
