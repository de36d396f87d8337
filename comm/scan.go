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
	s.expectWritable(elem.Bytes(recv))
	if s.sound() {
		copy(recv, send)
	}
	for ; s.hasSegment(); s.segment++ {
		sum := s.part(elem.Bytes(recv), s.cut(len(send)*s.elem, s.segmentSize(1)))
		s.scan(sum, s.workingMemory(len(sum)), byOp[T]{op}.combine)
	}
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
		s.expectWritable(elem.Bytes(recv))
	}
	s.exscan(elem.Bytes(send), elem.Bytes(recv), byOp[T]{op}.combine)
	return s.end()
}

// exscan passes each rank's scan on to the next rank.
func (s *step) exscan(send, recv []byte, combine combiner) {
	c := s.comm
	if c.Rank() > 0 && s.sound() && overlap(send, recv) {
		copy(recv, send) // else a segment's result could overwrite a later segment of send
		send = recv
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.cut(len(send), s.segmentSize(1))
		own := s.part(send, segment)
		both := s.workingMemory(2 * len(own))
		sum, incoming := both[:len(own)], both[len(own):]
		copy(sum, own)
		s.scan(sum, incoming, combine)
		var result []byte
		if c.Rank() > 0 {
			result = s.part(recv, segment)
		}
		s.exchange(sum, c.neighbour(1), result, c.neighbour(-1))
	}
}

// neighbour returns the rank at a distance from this one, or ProcNull past either end.
func (c *Comm) neighbour(distance int) int {
	if rank := c.Rank() + distance; rank >= 0 && rank < c.Size() {
		return rank
	}
	return ProcNull
}

// scan doubles in each round the run of ranks that sum covers. Incoming is scratch of the same length.
func (s *step) scan(sum, incoming []byte, combine combiner) {
	for distance := 1; distance < s.comm.Size(); distance *= 2 {
		from := s.comm.neighbour(-distance)
		if s.exchange(sum, s.comm.neighbour(distance), incoming, from); from != ProcNull && s.sound() {
			combine(sum, incoming, sum)
		}
	}
}
