package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Barrier returns once every rank has called it.
func (q *Sequence) Barrier(ctx context.Context) error {
	var s callState
	if err := s.begin(ctx, q, 1, signature(Barrier, 0, 0)); err != nil {
		return err
	}
	s.barrier()
	return s.end()
}

// BarrierOn is a barrier on a separate channel. It works even if the communicator's other collectives have failed.
func (q *Sequence) BarrierOn(ctx context.Context, channel *transport.Channel) error {
	var s callState
	s.prepare(ctx, q, 1, signature(Barrier, 0, 0))
	s.channel = channel
	s.barrier()
	return s.fatalErr
}

// barrier is an allreduce of no data.
func (s *callState) barrier() {
	if l := &s.sequence.layout; l.usesSharedMemory() {
		s.allreduceShared(nil, nil, nil)
		return
	}
	s.allreduce(&s.sequence.layout, nil, nil, func(_, _, _ []byte) {})
}

// Bcast copies the root's buf to every rank.
func (q *Sequence) Bcast(ctx context.Context, datatype elem.Datatype, buf []byte, root int) error {
	var s callState
	if err := s.beginRooted(ctx, q, datatype, signature(Bcast, len(buf), root), root); err != nil {
		return err
	}
	if s.rank != root {
		s.expectWritable(buf)
	}
	s.bcastBinomial(&q.layout, q.layout.all(), q.layout.position(root), buf)
	return s.end()
}

// bcastBinomial broadcasts down the binomial tree over whole. The root is a position.
func (s *callState) bcastBinomial(l *layout, whole span, root int, data []byte) {
	t := l.binomialTree(whole, root, make([]edge, 0, maxDepth))
	s.recv(data, t.parent.rank)
	for _, child := range t.children {
		s.send(data, child.rank)
	}
}
