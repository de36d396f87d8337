package comm

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// ReduceScatter combines the ranks' send slices as Reduce does, cuts the result into equal parts,
// and gives each rank its part in recv, which may lie anywhere in send. If recv starts in the middle of a part,
// the caller's own part of send may be overwritten too.
func ReduceScatter[T Number](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	s, err := beginReduction[T](ctx, c, callReduceScatter, len(send), 0, op)
	if err != nil {
		return err
	}
	s.reduceScatter(elem.Bytes(send), elem.Bytes(recv), s.evenParts("send", len(send), len(recv)), byOp[T]{op}.combine)
	return s.end()
}

// ReduceScatterv is ReduceScatter for parts of different lengths: rank i receives counts[i] elements.
// All ranks give the same counts.
func ReduceScatterv[T Number](ctx context.Context, c *Comm, send, recv []T, counts []int, op Op) error {
	s, err := beginReduction[T](ctx, c, callReduceScatterv, len(send), digestOf(counts), op)
	if err != nil {
		return err
	}
	byRank := s.countedParts("send", len(send), counts)
	s.expectOwnPart("recv", len(recv), byRank)
	s.reduceScatter(elem.Bytes(send), elem.Bytes(recv), byRank, byOp[T]{op}.combine)
	return s.end()
}

func (s *step) reduceScatter(send, recv []byte, byRank parts, combine combiner) {
	self, longest, segmentSize := s.comm.Rank(), byRank.longest(), s.segmentSize(1)
	s.expectWritable(recv)
	result := recv
	if s.sound() && longest > segmentSize && s.startsWithinPart(recv, send, byRank) {
		// A segment's result would overwrite a later segment of that part before it is sent.
		result = s.of(send, byRank, self)
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.cut(longest, segmentSize)
		into := result[min(segment.lo, len(result)):min(segment.hi, len(result))]
		s.reduceScatterSegment(send, into, byRank, segment, combine)
	}
	if s.sound() && elem.Address(result) != elem.Address(recv) {
		copy(recv, result)
	}
}

// startsWithinPart reports whether a slice starts in a part of buf, and not at that part's start.
func (s *step) startsWithinPart(slice, buf []byte, byRank parts) bool {
	for rank := range s.comm.Size() {
		part := s.of(buf, byRank, rank)
		if overlap(slice, part) && elem.Address(slice) > elem.Address(part) {
			return true
		}
	}
	return false
}

// reduceScatterSegment trades parts with every rank, so each byte travels once. The opponents come as a run of high
// ranks and then a run of low ones. Each run has its own sum, which keeps the order for operators that do not commute.
func (s *step) reduceScatterSegment(send, recv []byte, byRank parts, segment span, combine combiner) {
	c, n := s.comm, len(recv)
	room := s.workingMemory(3 * n)
	low, high, incoming := room[:n], room[n:2*n], room[2*n:]
	firstHigh := c.opponent(0)
	for round := range c.Size() {
		peer, sum := c.opponent(round), high
		if peer < firstHigh {
			sum = low
		}
		theirs := s.segmentOf(send, byRank, peer, segment)
		if peer != c.Rank() {
			s.exchange(theirs, peer, incoming, peer)
			theirs = incoming
		}
		switch {
		case !s.sound():
		case peer == firstHigh || peer == 0:
			copy(sum, theirs)
		default:
			combine(sum, sum, theirs)
		}
	}
	switch {
	case !s.sound():
	case firstHigh == 0:
		copy(recv, high)
	default:
		combine(recv, low, high)
	}
}
