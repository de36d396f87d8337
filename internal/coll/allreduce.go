package coll

import (
	"context"
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// splitFrom is the size from which partners each combine half, rather than both combining all.
const splitFrom = 32 * size.KiB

// Allreduce gives every rank the combination of all.
func (q *Sequence) Allreduce(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s step
	if err := s.begin(ctx, q, datatype, signature(Allreduce, len(send), int(kind))); err != nil {
		return err
	}
	s.expectResult(send, recv)
	s.allreduce(q.layoutFor(kind), send, recv, combine)
	return s.end()
}

func (l *layout) isFew() bool { return l.nodes() == 1 && l.size() <= transport.MaxShare }

// share has every rank combine all the ranks' data, in their order.
func (s *step) share(send, recv []byte, combine Combiner) {
	q, data := s.sequence, s.buffer(send)
	length, size, self := len(data.Bytes), q.layout.size(), q.layout.self
	if s.broken != nil {
		return
	}
	var all []byte
	if length > 0 {
		if q.shared == nil {
			q.shared = elem.Bytes(make([]uint64, transport.MaxShare*transport.MaxShareLength/8))
		}
		all = q.shared[:size*length]
	}
	misfits, err := s.channel.Share(s.ctx, data, s.sendTag(), all)
	for s.broken = err; len(misfits) > 0 && s.broken == nil; misfits = misfits[1:] {
		s.check(misfits[0].Status, misfits[0].Err, s.tag, len(send))
	}
	if length == 0 || !s.sound() {
		return
	}
	copy(all[self*length:], send)
	sum := all[:length]
	for rank := 1; rank < size; rank++ {
		combine(recv, sum, all[rank*length:][:length])
		sum = recv
	}
	if size == 1 {
		copy(recv, sum)
	}
}

// allreduce shares short data among a few ranks of one node, and else works in segments.
func (s *step) allreduce(l *layout, send, recv []byte, combine Combiner) {
	if few := l == &s.sequence.layout && l.isFew(); few && len(send) <= transport.MaxShareLength {
		s.share(send, recv, combine)
		return
	} else if few {
		// The others may have shorter slices, and then this is all that they do.
		if s.share(nil, nil, combine); !s.sound() {
			return
		}
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.cut(len(send), s.segmentSize(1))
		s.allreduceSegment(l, s.part(send, segment), s.part(recv, segment), combine)
	}
}

// allreduceSegment lets one rank speak for each node, if there are several.
func (s *step) allreduceSegment(l *layout, send, recv []byte, combine Combiner) {
	if l.nodes() == 1 {
		s.butterfly(team{l, nil, l.size(), l.self}, send, recv, combine)
		return
	}
	node := l.ownNode()
	s.reduce(l, node, node.lo, send, recv, combine)
	if l.self == node.lo {
		s.butterfly(team{l, l.starts, l.nodes(), l.nodeAt(l.self)}, recv, recv, combine)
	}
	s.bcast(l, node, node.lo, recv)
}

// team is the ranks that take part in a butterfly.
type team struct {
	layout     *layout
	positions  []int // nil for all of them
	size, self int
}

func (t *team) rank(member int) int {
	if t.positions != nil {
		member = t.positions[member]
	}
	return t.layout.rank(member)
}

// butterfly pairs the members anew in each round, at twice the distance. That needs a power of two,
// so first some hand their data to their neighbour, and sit the rounds out.
func (s *step) butterfly(t team, send, recv []byte, combine Combiner) {
	players := 1 << (bits.Len(uint(t.size)) - 1)
	extra := t.size - players
	if t.self < 2*extra && t.self%2 == 1 {
		s.send(send, t.rank(t.self-1))
		s.recv(recv, t.rank(t.self-1))
		return
	}
	w := workspace{sum: send, result: recv}
	seat := t.self - extra
	if t.self < 2*extra {
		seat = t.self / 2
		whole := span{0, len(send)}
		s.trade(&w, transport.ProcNull, span{}, t.rank(t.self+1), whole, true, combine)
	}
	partner := func(distance int) int { return t.rank(seat ^ distance + min(seat^distance, extra)) }

	// Either way the rounds have the same pairs, and after them every player knows of any mismatch.
	split := len(send) >= splitFrom
	var given [bits.UintSize / 2]span
	kept := span{0, len(send)}
	for round, distance := 0, 1; distance < players; round, distance = round+1, 2*distance {
		lower := seat&distance == 0
		given[round] = kept
		if split {
			middle := kept.lo + (kept.hi-kept.lo)/s.elem/2*s.elem
			if kept, given[round] = (span{kept.lo, middle}), (span{middle, kept.hi}); !lower {
				kept, given[round] = given[round], kept
			}
		}
		s.trade(&w, partner(distance), given[round], partner(distance), kept, lower, combine)
	}
	if t.size == 1 && s.sound() {
		copy(recv, send)
	}
	for round := bits.Len(uint(players)) - 2; round >= 0 && split && s.sound(); round-- {
		theirs, other := given[round], partner(1<<round)
		s.exchange(recv[kept.lo:kept.hi], other, recv[theirs.lo:theirs.hi], other)
		kept = span{min(kept.lo, theirs.lo), max(kept.hi, theirs.hi)}
	}
	if t.self < 2*extra {
		s.send(recv, t.rank(t.self+1))
	}
}

// workspace is a player's data during a butterfly.
type workspace struct {
	sum    []byte // what it has combined so far: the caller's send at first, and then result
	result []byte
}

// trade sends one range of the sum, and combines another with what arrives.
func (s *step) trade(w *workspace, to int, give span, from int, keep span, mineFirst bool, combine Combiner) {
	mine, result := s.part(w.sum, keep), s.part(w.result, keep)
	incoming := result // free for as long as the sum lies elsewhere
	if len(result) > 0 && elem.Address(w.sum) == elem.Address(w.result) {
		incoming = s.workingMemory(len(result))
	}
	if s.exchange(s.part(w.sum, give), to, incoming, from); s.sound() {
		inOrder(combine, result, mine, incoming, mineFirst)
		w.sum = w.result
	}
}
