package coll

import (
	"context"
	"math/bits"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Alltoall exchanges an equal part with every rank.
func (q *Sequence) Alltoall(ctx context.Context, datatype elem.Datatype, send, recv []byte) error {
	var s callState
	if err := s.beginAllToAll(ctx, q, datatype, signature(Alltoall, len(send), 0)); err != nil {
		return err
	}
	if len(send)%(s.size*s.elem) != 0 {
		s.mismatchf("send has %d elements on rank %d, which do not make %d equal parts", len(send)/s.elem, s.rank, s.size)
	}
	byRank := s.evenParts("recv", len(recv), len(send)/s.size)
	s.expectWritable(recv)
	switch {
	case s.fitsSlots(len(send)):
		s.transpose(recv, s.collectSlots(send), byRank.each, s.rank)
	case s.prefersRoot(s.size * len(send)):
		s.alltoallThroughRoot(send, recv, byRank.each)
	case q.layout.flat && byRank.each*(s.size-1) > q.layout.scratchSize:
		// A rank that works in place will serve a few partners at a time, and so could not help the others find a mismatch.
		s.tag |= longBit
		s.allgatherSlots(nil, nil)
		if s.ok() {
			s.alltoallDirect(send, recv, byRank, byRank)
		}
	case q.layout.flat || s.size <= fewRanks:
		s.alltoallDirect(send, recv, byRank, byRank)
	case s.startsAllPartsAtOnce(byRank.each):
		s.tag |= longBit
		s.alltoallDirect(send, recv, byRank, byRank)
	default:
		s.alltoallBruck(send, recv, s.forwardedPart(byRank.each, s.maxPartForBruck()))
		if !s.ok() {
			s.completeBruckPairs()
		} else if s.hasLongParts() {
			s.alltoallDirect(send, recv, byRank, byRank)
		}
	}
	return s.end()
}

// Alltoallv is Alltoall for parts whose lengths are given by counts.
func (q *Sequence) Alltoallv(ctx context.Context, datatype elem.Datatype, send, recv []byte, sendCounts, recvCounts []int) error {
	var s callState
	if err := s.begin(ctx, q, datatype, signature(Alltoallv, 0, 0)); err != nil {
		return err
	}
	out, in := s.countedParts("send", len(send), sendCounts), s.countedParts("recv", len(recv), recvCounts)
	if self := s.rank; s.ok() && sendCounts[self] != recvCounts[self] {
		s.mismatchf("rank %d sends itself %d elements, and expects %d", self, sendCounts[self], recvCounts[self])
	}
	s.expectWritable(recv)
	s.alltoallDirect(send, recv, out, in)
	return s.end()
}

// pairwisePeer returns this rank's partner in a round of the pairwise exchange. In size rounds each rank is paired
// with every rank once, including itself. The partners come in ascending order, wrapping around once.
func (s *callState) pairwisePeer(round int) int { return (round + s.size - s.rank) % s.size }

// alltoallThroughRoot gathers every rank's send on rank 0, which sends each rank its parts.
func (s *callState) alltoallThroughRoot(send, recv []byte, each int) {
	if s.rank != 0 {
		s.exchangeWithRoot(send, recv)
		return
	}
	rows := parts{each: len(send)}
	both := s.scratchBytes(2 * s.size * len(send))
	incoming, outgoing := both[:len(both)/2], both[len(both)/2:]
	s.gatherLinear(send, incoming, rows, 0)
	for _, to := range s.sequence.otherRanks() {
		s.startSend(s.transpose(s.partOf(outgoing, rows, to), incoming, each, to), to)
	}
	s.transpose(recv, incoming, each, 0)
	s.waitAll()
}

// transpose fills row with one column of a matrix that holds every rank's send, in parts of each bytes. It returns row.
func (s *callState) transpose(row, matrix []byte, each, column int) []byte {
	for rank := 0; rank < s.size && s.ok(); rank++ {
		copy(row[rank*each:][:each], matrix[(rank*s.size+column)*each:])
	}
	return row
}

// maxPartForBruck returns the longest part for Bruck's algorithm, in which a rank forwards half of all parts in every round.
// The messages that this saves cost far more between nodes than within one.
func (s *callState) maxPartForBruck() int {
	if s.sequence.layout.nodes() == 1 {
		return 256
	}
	return 2 * size.KiB
}

// startsAllPartsAtOnce reports whether parts are too long for Bruck's algorithm, and alltoallDirect would start all its sends
// and receives before it waits for any. Such a rank needs no rounds that compare the lengths first: it holds up no rank
// that has chosen Bruck's algorithm, and those find the mismatch and then call completeBruckPairs.
func (s *callState) startsAllPartsAtOnce(each int) bool {
	return s.ok() && s.size <= maxPeers && each > s.maxPartForBruck() && each*(s.size-1) <= s.sequence.layout.scratchSize
}

// completeBruckPairs follows a mismatch in alltoallBruck, which has covered the distances that are powers of two. It exchanges
// a message at every other distance, since some ranks may have started all their parts at once.
func (s *callState) completeBruckPairs() {
	if s.size > maxPeers { // among so many ranks, none starts all its parts at once
		return
	}
	for distance := 1; distance < s.size; distance++ {
		if bits.OnesCount(uint(distance)) > 1 {
			s.exchange(nil, (s.rank+distance)%s.size, nil, (s.rank+s.size-distance)%s.size)
		}
	}
}

// alltoallBruck is Bruck's algorithm for parts of each bytes. A part travels the distance to its receiver in powers of
// two, together with all other parts whose distance has that bit. Every rank hears of every other, so with empty parts
// the rounds tell all ranks whether they agree.
func (s *callState) alltoallBruck(send, recv []byte, each int) {
	even, count := parts{each: each}, s.size
	if each == 0 {
		count = 0
	}
	total, half := count*each, count/2*each
	room := s.scratchBytes(total + 2*half)
	byDistance, outgoing, incoming := room[:total], room[total:total+half], room[total+half:]
	for i := range count {
		copy(byDistance[i*each:], s.partOf(send, even, (s.rank+i)%s.size))
	}
	for bit := 1; bit < s.size; bit *= 2 {
		outgoing = outgoing[:0]
		for i := bit; i < count; i = (i + 1) | bit {
			outgoing = append(outgoing, byDistance[i*each:][:each]...)
		}
		s.exchange(outgoing, (s.rank+bit)%s.size, incoming[:len(outgoing)], (s.rank+s.size-bit)%s.size)
		for i, at := bit, 0; i < count; i, at = (i+1)|bit, at+each {
			copy(byDistance[i*each:][:each], incoming[at:])
		}
	}
	for i := range count {
		copy(s.partOf(recv, even, (s.rank+s.size-i)%s.size), byDistance[i*each:])
	}
}

// alltoallDirect sends each part straight to its receiver. It always works in segments, even when it needs no scratch
// memory, because another rank may be working in place and both must agree on the messages. If send and recv overlap
// but are divided differently, it copies send first.
func (s *callState) alltoallDirect(send, recv []byte, out, in parts) {
	inPlace := s.ok() && elem.Overlap(send, recv)
	switch {
	case !inPlace:
	case slices.Equal(out.offsets, in.offsets):
		copy(recv, send)
		send = recv
	case len(send) <= maxScratch:
		send, inPlace = append(s.scratchBytes(len(send))[:0], send...), false
	default:
		send, inPlace = slices.Clone(send), false
	}
	limit, peers := s.sequence.layout.scratchSize, min(s.size-1, maxPeers)
	segmentSize := s.wholeElements(limit / max(min(peers, segmentsInScratch), 1))
	rounds := maxPeers // at a time
	var room []byte
	if inPlace {
		piece := min(segmentSize, out.longest())
		if piece*peers > limit {
			rounds = max(limit/piece, 1)
		}
		room = s.scratchBytes(piece * min(peers, rounds))[:0]
	}
	for ; s.hasSegment(); s.segment++ {
		for first := 0; first < s.size; first += rounds {
			s.alltoallRounds(span{first, min(first+rounds, s.size)}, send, recv, out, in, segmentSize, room)
		}
	}
}

// alltoallRounds exchanges one segment of a part with the partners of several rounds at once. It copies this rank's own
// part while the first transfers are under way. If room is not nil, it sends copies, which it appends there.
func (s *callState) alltoallRounds(rounds span, send, recv []byte, out, in parts, segmentSize int, room []byte) {
	for round := rounds.lo; round < rounds.hi; round++ {
		if peer := s.pairwisePeer(round); peer != s.rank {
			outgoing := s.beginPartSegment(send, out, peer, segmentSize)
			if room != nil {
				room = append(room, outgoing...)
				outgoing = room[len(room)-len(outgoing):]
			}
			s.startSend(outgoing, peer)
		}
	}
	for round := rounds.lo; round < rounds.hi; round++ {
		if peer := s.pairwisePeer(round); peer != s.rank {
			s.recvOverlapped(s.beginPartSegment(recv, in, peer, segmentSize), peer)
		}
	}
	if s.segment == 0 && rounds.lo == 0 {
		copyOwnPart(s.partOf(recv, in, s.rank), s.partOf(send, out, s.rank))
	}
	s.waitAll()
}
