package coll

import (
	"cmp"
	"context"
	"errors"
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// rabenseifnerFrom is the length from which Rabenseifner's algorithm replaces recursive doubling.
const rabenseifnerFrom = 32 * size.KiB

// Allreduce gives every rank the reduction of all ranks' data.
func (q *Sequence) Allreduce(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Allreduce, len(send), int(kind))); err != nil {
		return err
	}
	s.expectResult(send, recv)
	s.allreduce(q.layoutFor(kind), send, recv, combine)
	return s.end()
}

// usesSharedMemory reports whether short reductions and barriers go through the collective slots in shared memory.
func (l *layout) usesSharedMemory() bool { return l.nodes() == 1 && l.size() <= lane.MaxSlotMembers }

// allreduceShared gathers all ranks' data on every rank, through shared memory, and reduces it locally in rank order.
func (s *callState) allreduceShared(send, recv []byte, combine Combiner) {
	q, data := s.sequence, s.buffer(send)
	length, size, self := len(data.Bytes), q.layout.size(), q.layout.self
	if s.fatalErr != nil {
		return
	}
	var all []byte
	if length > 0 {
		if q.shared == nil {
			q.shared = elem.Bytes(make([]uint64, lane.MaxSlotMembers*lane.MaxSlotPayload/8))
		}
		all = q.shared[:size*length]
	}
	// The slots belong to the communicator's own channel. A barrier on another channel must not pair with a call there.
	byMessage := uint32(1<<size-1) &^ (1 << self)
	if s.channel == q.channel {
		byMessage = q.group.SmallAllgather(s.sendTag(), s.datatype, data.Bytes, all)
	}
	if byMessage != 0 {
		s.allgatherByMessages(byMessage, data, all, len(send))
	}
	if length == 0 || !s.ok() {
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

// allgatherByMessages exchanges data with the set of ranks whose collective slots were not read.
// Each of them must send expected bytes. If the exchange fails, closing the channel ends the sends.
func (s *callState) allgatherByMessages(ranks uint32, data transport.Buffer, all []byte, expected int) {
	var room [lane.MaxSlotMembers]transport.Request
	sends, length := room[:0], len(data.Bytes)
	for rest := ranks; rest != 0; rest &= rest - 1 {
		sends = append(sends, s.channel.Isend(data, bits.TrailingZeros32(rest), s.sendTag(), transport.Standard))
	}
	// The exchange goes on after a mismatch, so that the other ranks find the mismatch too.
	for rest := ranks; rest != 0; rest &= rest - 1 {
		src := bits.TrailingZeros32(rest)
		status, err := s.channel.Recv(s.ctx, transport.Buffer{Bytes: all[src*length:][:length], Elem: data.Elem}, src, transport.AnyTag)
		s.checkReceived(status, err, s.tag, expected)
		if err != nil && errors.Is(s.fatalErr, err) {
			return
		}
	}
	for _, send := range sends {
		if _, err := send.Wait(s.ctx); err != nil {
			s.fatalErr = cmp.Or(s.fatalErr, err)
			return
		}
	}
}

// allreduce chooses between shared memory and messages.
func (s *callState) allreduce(l *layout, send, recv []byte, combine Combiner) {
	if l == &s.sequence.layout && l.usesSharedMemory() {
		if len(send) <= lane.MaxSlotPayload {
			s.allreduceShared(send, recv, combine)
			return
		}
		// A rank that was given a short slice by mistake takes part only in the shared-memory exchange.
		// Join that exchange with no data, so that every rank sees the mismatch.
		s.allreduceShared(nil, nil, combine)
		if !s.ok() {
			return
		}
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(len(send), s.segmentSize(1))
		s.allreduceSegment(l, s.slice(send, segment), s.slice(recv, segment), combine)
	}
}

// allreduceSegment reduces one segment. Over several nodes it is hierarchical: each node reduces to its leader, the
// leaders run an allreduce, and each leader broadcasts the result in its node.
func (s *callState) allreduceSegment(l *layout, send, recv []byte, combine Combiner) {
	if l.nodes() == 1 {
		s.allreduceButterfly(participants{l, nil, l.size(), l.self}, send, recv, combine)
		return
	}
	node := l.ownNode()
	s.reduceBinomial(l, node, node.lo, send, recv, combine)
	if l.self == node.lo {
		s.allreduceButterfly(participants{l, l.starts, l.nodes(), l.nodeAt(l.self)}, recv, recv, combine)
	}
	s.bcastBinomial(l, node, node.lo, recv)
}

// participants are the ranks that take part in allreduceButterfly: all ranks, or the node leaders.
type participants struct {
	layout     *layout
	positions  []int // by participant; nil if all ranks take part
	size, self int
}

func (t *participants) rank(member int) int {
	if t.positions != nil {
		member = t.positions[member]
	}
	return t.layout.rank(member)
}

// allreduceButterfly is recursive doubling for short data: in each round a rank exchanges all its data with a partner
// at twice the previous distance, and both reduce. For long data it is Rabenseifner's algorithm, with the same
// partners: a reduce-scatter by recursive halving of the data, followed by an allgather that retraces the rounds.
//
// Both need a power of two of ranks. So each extra rank first sends its data to the rank before it, takes no part in
// the rounds, and receives the result at the end.
func (s *callState) allreduceButterfly(t participants, send, recv []byte, combine Combiner) {
	pow2 := 1 << (bits.Len(uint(t.size)) - 1)
	extra := t.size - pow2
	if t.self < 2*extra && t.self%2 == 1 {
		s.send(send, t.rank(t.self-1))
		s.recv(recv, t.rank(t.self-1))
		return
	}
	w := workspace{sum: send, result: recv}
	newRank := t.self - extra
	if t.self < 2*extra {
		newRank = t.self / 2
		whole := span{0, len(send)}
		s.exchangeAndCombine(&w, transport.ProcNull, span{}, t.rank(t.self+1), whole, true, combine)
	}
	// partner maps a rank among the power of two back to the rank that it was before the extra ranks dropped out.
	partner := func(distance int) int { return t.rank((newRank ^ distance) + min(newRank^distance, extra)) }

	// Both algorithms start with the same rounds. So even if ranks disagree on the length and choose differently,
	// every rank knows of the mismatch after this loop, and skips the allgather.
	split := len(send) >= rabenseifnerFrom
	var given [bits.UintSize / 2]span
	kept := span{0, len(send)}
	for round, distance := 0, 1; distance < pow2; round, distance = round+1, 2*distance {
		lower := newRank&distance == 0
		given[round] = kept
		if split {
			middle := kept.lo + (kept.hi-kept.lo)/s.elem/2*s.elem
			kept, given[round] = span{kept.lo, middle}, span{middle, kept.hi}
			if !lower {
				kept, given[round] = given[round], kept
			}
		}
		s.exchangeAndCombine(&w, partner(distance), given[round], partner(distance), kept, lower, combine)
	}
	if t.size == 1 && s.ok() {
		copy(recv, send)
	}
	// Rabenseifner's allgather.
	for round := bits.Len(uint(pow2)) - 2; round >= 0 && split && s.ok(); round-- {
		theirs, other := given[round], partner(1<<round)
		s.exchange(recv[kept.lo:kept.hi], other, recv[theirs.lo:theirs.hi], other)
		kept = span{min(kept.lo, theirs.lo), max(kept.hi, theirs.hi)}
	}
	if t.self < 2*extra {
		s.send(recv, t.rank(t.self+1))
	}
}

// workspace is a rank's data during allreduceButterfly.
type workspace struct {
	sum    []byte // the partial result: the caller's send at first, and result after the first reduction
	result []byte
}

// exchangeAndCombine sends the range give of the partial result, and reduces the range keep with the data that
// arrives. If mineFirst is set, this rank's data is the left operand.
func (s *callState) exchangeAndCombine(w *workspace, to int, give span, from int, keep span, mineFirst bool, combine Combiner) {
	mine, result := s.slice(w.sum, keep), s.slice(w.result, keep)
	incoming := result // result can take the message as long as the partial result is elsewhere
	if len(result) > 0 && elem.Address(w.sum) == elem.Address(w.result) {
		incoming = s.scratchBytes(len(result))
	}
	s.exchange(s.slice(w.sum, give), to, incoming, from)
	if s.ok() {
		combineInOrder(combine, result, mine, incoming, mineFirst)
		w.sum = w.result
	}
}
