package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Scan gives each rank the reduction of the ranks up to and including itself.
func (q *Sequence) Scan(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Scan, len(send), int(kind))); err != nil {
		return err
	}
	send = s.prepareScan(send, recv)
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(len(send), s.segmentSize())
		if own, result := s.slice(send, segment), s.slice(recv, segment); s.scansInChain() {
			s.scanChain(own, result, combine)
		} else {
			_, inclusive := s.scanBrentKung(own, combine)
			copy(result, inclusive)
		}
	}
	return s.end()
}

// Exscan gives each rank the reduction of the ranks below itself.
func (q *Sequence) Exscan(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Exscan, len(send), int(kind))); err != nil {
		return err
	}
	if s.rank > 0 {
		send = s.prepareScan(send, recv)
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(len(send), s.segmentSize())
		var result []byte
		if s.rank > 0 {
			result = s.slice(recv, segment)
		}
		if own := s.slice(send, segment); s.scansInChain() {
			s.exscanChain(own, result, combine)
		} else {
			exclusive, _ := s.scanBrentKung(own, combine)
			copy(result, exclusive)
		}
	}
	return s.end()
}

// prepareScan checks recv, and returns send as a slice that either is recv or does not overlap it. Otherwise a
// segment's result could overwrite a later segment of send.
func (s *callState) prepareScan(send, recv []byte) []byte {
	s.expectLength("recv", len(recv), len(send))
	s.expectWritable(recv)
	if s.ok() && elem.Overlap(send, recv) {
		copy(recv, send)
		return recv
	}
	return send
}

// scansInChain reports whether the ranks are few enough for a chain. A chain has the least work, and each rank waits
// only for the one before it, but the last rank's first segment takes a step for every rank. So a chain may take as long as
// one through fewRanks nodes.
func (s *callState) scansInChain() bool {
	const localStepsPerRemote = 16
	l := &s.sequence.layout
	remoteSteps := l.nodes() - 1
	if l.ranks != nil { // the ranks of a node are not consecutive
		remoteSteps = s.size - 1
	}
	return remoteSteps+(s.size-1-remoteSteps)/localStepsPerRemote < fewRanks
}

// rankAt returns the rank at a distance from this one, or ProcNull past either end.
func (s *callState) rankAt(distance int) int {
	if rank := s.rank + distance; rank >= 0 && rank < s.size {
		return rank
	}
	return transport.ProcNull
}

// scanChain combines the result of the rank before with this rank's data, and passes it on.
func (s *callState) scanChain(own, result []byte, combine Combiner) {
	if s.rank == 0 {
		s.startSend(own, s.rankAt(1))
		if !elem.Overlap(own, result) {
			copyOwnPart(result, own)
		}
		s.waitAll()
		return
	}
	incoming := result
	if elem.Overlap(own, result) {
		incoming = s.scratchBytes(len(own))
	}
	s.recv(incoming, s.rank-1)
	if s.ok() {
		combine(result, incoming, own)
	}
	s.send(result, s.rankAt(1))
}

// exscanChain is scanChain where the result is what arrives.
func (s *callState) exscanChain(own, result []byte, combine Combiner) {
	next := s.rankAt(1)
	if s.rank == 0 || next == transport.ProcNull {
		s.exchange(own, next, result, s.rankAt(-1))
		return
	}
	sum := s.scratchBytes(len(own))
	if elem.Overlap(own, result) {
		own = append(sum[:0], own...)
	}
	s.recv(result, s.rank-1)
	if s.ok() {
		combine(sum, result, own)
	}
	s.send(sum, next)
}

// scanBrentKung is the Brent-Kung scan, which takes about two messages for each rank and 2 log N steps. It returns the reduction
// of the lower ranks, which is nil on rank 0, and that reduction with own. Both lie in own or in scratch memory.
//
// Each rank reduces a block of ranks that ends with itself, and whose length is the lowest set bit of rank+1. In the up-sweep, blocks
// are joined into larger ones. In the down-sweep, the rank before each block sends it the reduction of all lower ranks.
func (s *callState) scanBrentKung(own []byte, combine Combiner) (exclusive, inclusive []byte) {
	both := s.scratchBytes(2 * len(own))
	lower, sum := both[:len(own)], both[len(own):]
	received := false
	addLower := func(from int) {
		if !received {
			s.recv(lower, from)
			exclusive, received = lower, true
			return
		}
		s.recv(sum, from)
		if s.ok() {
			combine(lower, sum, lower)
		}
	}
	withOwn := func() []byte {
		if !received || !s.ok() {
			return own
		}
		combine(sum, lower, own)
		return sum
	}
	block := (s.rank + 1) & -(s.rank + 1)
	for distance := 1; distance < block; distance *= 2 {
		addLower(s.rank - distance)
	}
	if s.rank+block < s.size {
		s.send(withOwn(), s.rank+block)
	}
	if s.rank >= block {
		addLower(s.rank - block)
	}
	inclusive = withOwn()
	for distance := block / 2; distance > 0; distance /= 2 {
		s.startSend(inclusive, s.rankAt(distance))
	}
	s.waitAll()
	return exclusive, inclusive
}
