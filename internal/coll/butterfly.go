package coll

import (
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// rabenseifnerFrom returns the length from which Rabenseifner's algorithm replaces recursive doubling. It takes twice the
// rounds, and a round costs more between nodes.
func (l *layout) rabenseifnerFrom() int {
	if l.nodes() == 1 {
		return 32 * size.KiB
	}
	return 64 * size.KiB
}

// allreduceButterfly is recursive doubling for short data: in each round a rank exchanges all its data with a partner
// at twice the previous distance, and both reduce. For long data it is Rabenseifner's algorithm, with the same
// partners: a reduce-scatter by recursive halving of the data, followed by an allgather that retraces the rounds.
//
// Both need a power of two of ranks. So each extra rank first sends its data to the rank before it, takes no part in
// the rounds, and receives the result at the end.
func (s *callState) allreduceButterfly(t leaders, send, recv []byte, combine Combiner) {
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
	split := len(send) >= s.sequence.layout.rabenseifnerFrom()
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
