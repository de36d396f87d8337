package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context) error {
	var s step
	if err := s.begin(ctx, c, 1, signature(callBarrier, 0, 0)); err != nil {
		return err
	}
	s.barrier()
	return s.end()
}

func (s *step) barrier() {
	s.datatype, s.elem = 1, 1
	if l := &s.comm.layout; l.isFew() {
		s.share(nil, nil, nil)
		return
	}
	s.allreduce(&s.comm.layout, nil, nil, func(_, _, _ []byte) {})
}

// Bcast copies the root's buf to every other rank's, which has the same length. It crosses the network once per node.
func Bcast[T any](ctx context.Context, c *Comm, buf []T, root int) error {
	s, err := beginRooted[T](ctx, c, callBcast, len(buf), root)
	if err != nil {
		return err
	}
	if c.Rank() != root {
		s.expectWritable(elem.Bytes(buf))
	}
	s.bcast(&c.layout, c.layout.all(), c.layout.position(root), elem.Bytes(buf))
	return s.end()
}

// begin starts a collective on elements of type T. All ranks must give the same length and detail.
func begin[T any](ctx context.Context, c *Comm, what call, length, detail int) (s step, err error) {
	datatype, err := elem.DatatypeOf[T]()
	if err == nil {
		err = s.begin(ctx, c, datatype, signature(what, length, detail))
	}
	return s, err
}

func beginRooted[T any](ctx context.Context, c *Comm, what call, length, root int) (step, error) {
	if err := c.checkRoot(what, root); err != nil {
		return step{}, err
	}
	s, err := begin[T](ctx, c, what, length, root)
	if err == nil {
		c.remember(root)
	}
	return s, err
}

func (s *step) bcast(l *layout, whole span, root int, data []byte) {
	var room [maxDepth]edge
	t := l.tree(whole, root, room[:0])
	s.recv(data, t.parent.rank)
	for _, child := range t.children {
		s.send(data, child.rank)
	}
}
