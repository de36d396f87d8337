package comm

import (
	"context"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Allgather gives every rank all of the ranks' send slices, which have one length, one after the other in recv.
// Send may be the caller's own part of recv.
func Allgather[T any](ctx context.Context, c *Comm, send, recv []T) error {
	s, err := begin[T](ctx, c, callAllgather, len(recv), 0)
	if err != nil {
		return err
	}
	s.allgather(elem.Bytes(send), elem.Bytes(recv), s.evenParts("recv", len(recv), len(send)))
	return s.end()
}

// Allgatherv is Allgather for parts of different lengths: rank i sends counts[i] elements. All ranks give the same counts.
func Allgatherv[T any](ctx context.Context, c *Comm, send, recv []T, counts []int) error {
	s, err := begin[T](ctx, c, callAllgatherv, len(recv), digestOf(counts))
	if err != nil {
		return err
	}
	byRank := s.countedParts("recv", len(recv), counts)
	s.expectOwnPart("send", len(send), byRank)
	s.allgather(elem.Bytes(send), elem.Bytes(recv), byRank)
	return s.end()
}

// allgather gathers up a tree and broadcasts down it, so each byte enters a node at most twice.
func (s *step) allgather(send, recv []byte, byRank parts) {
	l := &s.comm.layout
	line, byPosition := recv, byRank // the parts in the order of the layout
	if l.ranks != nil && s.sound() {
		room, memory := borrowScratch(len(recv))
		defer memory.release()
		line, byPosition = room, parts{offsets: make([]int, 1, l.size()+1)}
		for position, rank := range l.ranks {
			byPosition.offsets = append(byPosition.offsets, byPosition.offsets[position]+len(s.of(recv, byRank, rank)))
		}
	}
	below := func(e edge) []byte {
		if !s.sound() {
			return nil
		}
		return line[byPosition.start(e.below.lo):byPosition.start(e.below.hi)]
	}
	copy(s.of(line, byPosition, l.self), send)
	var room [maxDepth]edge
	t := l.tree(l.all(), 0, room[:0])
	for _, child := range slices.Backward(t.children) {
		s.recv(below(child), child.rank)
	}
	s.send(below(t.parent), t.parent.rank)
	s.bcast(l, l.all(), 0, line)
	for position, rank := range l.ranks {
		copy(s.of(recv, byRank, rank), s.of(line, byPosition, position))
	}
}
