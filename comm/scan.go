package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Scan gives each rank, in recv, the combination of the send slices of ranks 0 up to and including itself.
// Recv has the same length, and may be send.
func Scan[T Number](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	s, err := beginReduction[T](ctx, c, callScan, len(send), 0, op)
	if err != nil {
		return err
	}
	s.expectLength("recv", len(recv), len(send))
	if s.sound() {
		copy(recv, send)
	}
	s.scan(elem.Bytes(recv), byOp[T]{op}.combine)
	return s.end()
}

// Exscan is Scan without the rank's own send. On rank 0 recv is ignored, and stays as it is.
func Exscan[T Number](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	s, err := beginReduction[T](ctx, c, callExscan, len(send), 0, op)
	if err != nil {
		return err
	}
	if c.Rank() > 0 {
		s.expectLength("recv", len(recv), len(send))
	}
	sum, memory := borrowScratch(len(send) * s.elem)
	defer memory.release()
	copy(sum, elem.Bytes(send))
	s.scan(sum, byOp[T]{op}.combine)
	s.exchange(sum, c.neighbour(1), elem.Bytes(recv), c.neighbour(-1))
	return s.end()
}

// neighbour returns the rank at a distance from this one, or ProcNull past either end.
func (c *Comm) neighbour(distance int) int {
	if rank := c.Rank() + distance; rank >= 0 && rank < c.Size() {
		return rank
	}
	return ProcNull
}

// scan doubles in each round the run of ranks that sum covers.
func (s *step) scan(sum []byte, combine combiner) {
	incoming, memory := borrowScratch(len(sum))
	defer memory.release()
	for distance := 1; distance < s.comm.Size(); distance *= 2 {
		from := s.comm.neighbour(-distance)
		if s.exchange(sum, s.comm.neighbour(distance), incoming, from); from != ProcNull && s.sound() {
			combine(sum, incoming, sum)
		}
	}
}
