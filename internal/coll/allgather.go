package coll

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Allgather gives every rank the equal parts of all ranks.
func (q *Sequence) Allgather(ctx context.Context, datatype elem.Datatype, send, recv []byte) error {
	var s callState
	if err := s.beginAllToAll(ctx, q, datatype, signature(Allgather, len(recv), 0)); err != nil {
		return err
	}
	s.allgather(send, recv, s.evenParts("recv", len(recv), len(send)))
	return s.end()
}

// Allgatherv is Allgather for parts whose lengths are given by counts.
func (q *Sequence) Allgatherv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int) error {
	var s callState
	if err := s.beginAllToAll(ctx, q, datatype, signature(Allgatherv, len(recv), digestOf(counts, datatype))); err != nil {
		return err
	}
	byRank := s.countedParts("recv", len(recv), counts)
	s.expectOwnPart("send", len(send), byRank)
	s.allgather(send, recv, byRank)
	return s.end()
}

func (s *callState) allgather(send, recv []byte, byRank parts) {
	s.expectWritable(recv)
	l, longest := &s.sequence.layout, byRank.longest()
	switch {
	case s.fitsSlots(longest):
		s.allgatherShort(send, recv, byRank, longest)
	case s.prefersRoot(len(recv)):
		s.allgatherThroughRoot(send, recv, byRank)
	case l.flat || s.size == 2:
		s.allgatherDirect(send, recv, byRank, longest)
	case l.ranks == nil: // the parts of every team are contiguous
		copyOwnPart(s.partOf(recv, byRank, s.rank), send)
		s.allgatherThroughLeaders(recv, byRank)
	default:
		copyOwnPart(s.partOf(recv, byRank, s.rank), send)
		s.allgatherPacked(recv, byRank)
	}
}

// allgatherShort pads the parts to one length, as the slots require.
func (s *callState) allgatherShort(send, recv []byte, byRank parts, longest int) {
	if byRank.offsets == nil {
		own := s.partOf(recv, byRank, s.rank)
		copy(own, send)
		s.allgatherSlots(own, recv)
		return
	}
	padded := s.scratchBytes(lane.MaxSlotPayload)[:longest]
	clear(padded)
	copy(padded, send)
	all := s.collectSlots(padded)
	for rank := range s.size {
		copy(s.partOf(recv, byRank, rank), all[rank*longest:])
	}
}

// allgatherThroughRoot gathers the parts on rank 0, which multicasts them.
func (s *callState) allgatherThroughRoot(send, recv []byte, byRank parts) {
	if s.rank != 0 {
		s.exchangeWithRoot(send, recv)
		return
	}
	s.gatherLinear(send, recv, byRank, 0)
	s.startMulticast(recv, s.sequence.otherRanks())
	s.waitAll()
}

// allgatherDirect multicasts each segment of this rank's part. It copies the segment to recv while the others read it.
func (s *callState) allgatherDirect(send, recv []byte, byRank parts, longest int) {
	inPlace := s.ok() && elem.Overlap(send, recv)
	if inPlace {
		own := s.partOf(recv, byRank, s.rank)
		copy(own, send)
		send = own
	}
	for others := s.sequence.otherRanks(); s.hasSegment(); s.segment++ {
		segment := s.beginSegment(longest, s.segmentSize())
		own := s.slice(send, span{min(segment.lo, len(send)), min(segment.hi, len(send))})
		s.startMulticast(own, others)
		for _, peer := range others {
			s.recvOverlapped(s.segmentOf(recv, byRank, peer, segment), peer)
		}
		if !inPlace {
			copyOwnPart(s.segmentOf(recv, byRank, s.rank, segment), own)
		}
		s.waitAll()
	}
}

// allgatherPacked packs the parts into scratch memory in the layout's order, one segment at a time.
func (s *callState) allgatherPacked(recv []byte, byRank parts) {
	l := &s.sequence.layout
	// Each segment takes a piece of every part, so that all ranks are busy in every segment.
	segmentSize := s.wholeElements(l.scratchSize)
	count := max((len(recv)+segmentSize-1)/segmentSize, 1)
	byPosition := parts{offsets: s.newOffsets()}
	piece := func(rank int) []byte {
		if count == 1 { // saves short data the divisions
			return s.partOf(recv, byRank, rank)
		}
		whole := span{byRank.start(rank) / s.elem, byRank.start(rank+1) / s.elem}
		from, to := whole.roundRobinCount(s.segment, count), whole.roundRobinCount(s.segment+1, count)
		return s.segmentOf(recv, byRank, rank, span{from * s.elem, to * s.elem})
	}
	for ; s.hasSegment(); s.segment++ {
		s.beginSegment(len(recv), segmentSize)
		for position, rank := range l.ranks {
			byPosition.offsets[position+1] = byPosition.offsets[position] + len(piece(rank))
		}
		packed := s.scratchBytes(byPosition.start(l.size()))
		copy(s.partOf(packed, byPosition, l.self), piece(s.rank))
		s.allgatherThroughLeaders(packed, byPosition)
		for position, rank := range l.ranks {
			copy(piece(rank), s.partOf(packed, byPosition, position))
		}
	}
}

// roundRobinCount returns how many elements of the span fall to the first segments, if all elements are assigned
// round-robin to a number of segments. Pieces of these lengths fill the segments evenly, however uneven the parts are.
func (s span) roundRobinCount(first, segments int) int {
	below := func(end int) int { return end/segments*first + min(end%segments, first) }
	return below(s.hi) - below(s.lo)
}

// allgatherThroughLeaders gathers each team's parts on its leader, runs Bruck's allgather among the leaders, and
// broadcasts in each team. So each byte enters a node once. The parts are in packed in the layout's order.
func (s *callState) allgatherThroughLeaders(packed []byte, byPosition parts) {
	g := s.sequence.layout.leaders()
	t := s.sequence.down.build(g.teamTree(bcastFan))
	for _, child := range t.children {
		s.recvOverlapped(s.partsOf(packed, byPosition, child.subtree), child.rank)
	}
	s.waitAll()
	s.send(s.partsOf(packed, byPosition, t.parent.subtree), t.parent.rank)
	if t.parent.rank == transport.ProcNull {
		s.allgatherBruck(g, packed, byPosition)
	}
	s.bcastTree(t, packed)
}

// allgatherBruck doubles in each round the run of teams whose parts a leader has, starting with its own. It works in
// place, so a run that wraps around takes two messages.
func (s *callState) allgatherBruck(g leaders, packed []byte, byPosition parts) {
	for distance := 1; distance < g.size; distance *= 2 {
		count := min(distance, g.size-distance)
		for _, positions := range g.run(g.self, count, make([]span, 0, 2)) {
			s.startSend(s.partsOf(packed, byPosition, positions), g.rank(g.self-distance))
		}
		for _, positions := range g.run(g.self+distance, count, make([]span, 0, 2)) {
			s.recv(s.partsOf(packed, byPosition, positions), g.rank(g.self+distance))
		}
		s.waitAll()
	}
}
