package coll

import (
	"context"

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

// BarrierOn is a barrier on a separate channel. It works even if the communicator's other collectives have failed, or
// one is running.
func (q *Sequence) BarrierOn(ctx context.Context, channel *transport.Channel) error {
	var s callState
	s.prepare(ctx, &Sequence{group: q.group, channel: channel, layout: q.layout, withoutSlots: true}, 1, signature(Barrier, 0, 0))
	s.barrier()
	return s.fatalErr
}

// barrier is an allreduce of no data.
func (s *callState) barrier() {
	if l := &s.sequence.layout; l.flat {
		s.allgatherSlots(nil, nil)
	} else {
		s.allreduceThroughLeaders(l, nil, nil, func(_, _, _ []byte) {})
	}
}
