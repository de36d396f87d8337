package coll

import (
	"context"
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/transport"
)

// ReduceScatter gives each rank an equal part of the reduction of all ranks' data.
func (q *Sequence) ReduceScatter(ctx context.Context, datatype elem.Datatype, send, recv []byte, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.beginAllToAll(ctx, q, datatype, signature(ReduceScatter, len(send), int(kind))); err != nil {
		return err
	}
	s.reduceScatter(send, recv, s.evenParts("send", len(send), len(recv)), kind, combine)
	return s.end()
}

// ReduceScatterv is ReduceScatter for parts whose lengths are given by counts.
func (q *Sequence) ReduceScatterv(ctx context.Context, datatype elem.Datatype, send, recv []byte, counts []int, kind reduce.Kind, combine Combiner) error {
	var s callState
	if err := s.beginAllToAll(ctx, q, datatype, signature(ReduceScatterv, len(send), digestOf(counts, datatype)<<8|int(kind))); err != nil {
		return err
	}
	byRank := s.countedParts("send", len(send), counts)
	s.expectOwnPart("recv", len(recv), byRank)
	s.reduceScatter(send, recv, byRank, kind, combine)
	return s.end()
}

func (s *callState) reduceScatter(send, recv []byte, byRank parts, kind reduce.Kind, combine Combiner) {
	s.expectWritable(recv)
	switch {
	case s.fitsSlots(len(send)):
		s.reduceSlots(send, recv, byRank.start(s.rank), combine)
	case s.prefersRoot(s.size * len(send)):
		s.reduceScatterThroughRoot(send, recv, byRank, combine)
	case s.prefersAllreduce(len(send), kind):
		s.reduceScatterByAllreduce(send, recv, byRank, combine)
	default:
		s.reduceScatterSegments(send, recv, byRank, kind, combine)
	}
}

// prefersAllreduce reports whether every rank is to get the whole reduction, and keep its own part. That takes the very
// messages of the barrier with which reduceScatterSegments starts, so ranks that choose differently find the mismatch.
// It pays as long as the Allreduce has no more rounds than that barrier.
func (s *callState) prefersAllreduce(length int, kind reduce.Kind) bool {
	q := s.sequence
	return !s.scattersDirectly() && length < q.layout.rabenseifnerFrom() && length <= q.layout.segmentSize && q.layoutFor(kind) == &q.layout
}

// reduceScatterByAllreduce borrows a second scratch for the whole reduction, since the Allreduce uses the call's own.
func (s *callState) reduceScatterByAllreduce(send, recv []byte, byRank parts, combine Combiner) {
	room := borrowScratch()
	defer room.release()
	sum, whole := room.bytes(len(send)), span{0, len(send)}
	s.allreduceThroughLeaders(&s.sequence.layout, s.slice(send, whole), s.slice(sum, whole), combine)
	copy(recv, s.partOf(sum, byRank, s.rank))
}

func (s *callState) scattersDirectly() bool { return s.sequence.layout.flat || s.size == 2 }

// reduceScatterThroughRoot reduces all parts on rank 0, which scatters them.
func (s *callState) reduceScatterThroughRoot(send, recv []byte, byRank parts, combine Combiner) {
	if s.rank != 0 {
		s.exchangeWithRoot(send, recv)
		return
	}
	both := s.scratchBytes(2 * len(send))
	sum, incoming := both[:len(send)], both[len(send):]
	s.reduceInRankOrder(send, sum, sum, incoming, combine)
	for _, to := range s.sequence.otherRanks() {
		s.startSend(s.partOf(sum, byRank, to), to)
	}
	copy(recv, s.partOf(sum, byRank, 0))
	s.waitAll()
}

// reduceScatterSegments reduces the same range of every part in each segment.
func (s *callState) reduceScatterSegments(send, recv []byte, byRank parts, kind reduce.Kind, combine Combiner) {
	l := &s.sequence.layout
	direct := s.scattersDirectly()
	self, longest, segmentSize := s.rank, byRank.longest(), s.segmentSize()
	var byPosition parts
	if !direct {
		if !s.agreesOnOperator() {
			return
		}
		byPosition.offsets = s.newOffsets()
		segmentSize = s.wholeElements(l.segmentSize / s.size)
	}
	result := recv
	if s.ok() && longest > segmentSize && s.startsWithinPart(recv, send, byRank) {
		// Writing a segment's result to recv would overwrite a later segment of send before it is sent. Collect the
		// result in this rank's own part of send instead.
		result = s.partOf(send, byRank, self)
	}
	for ; s.hasSegment(); s.segment++ {
		segment := s.beginSegment(longest, segmentSize)
		into := result[min(segment.lo, len(result)):min(segment.hi, len(result))]
		if direct {
			s.reduceScatterDirect(send, into, byRank, segment, combine)
		} else {
			s.reduceScatterThroughLeaders(send, into, byRank, byPosition, segment, kind, combine)
		}
	}
	if s.ok() && elem.Address(result) != elem.Address(recv) {
		copy(recv, result)
	}
}

// startsWithinPart reports whether a slice starts in a part of buf, and not at that part's start.
func (s *callState) startsWithinPart(slice, buf []byte, byRank parts) bool {
	for rank := range s.size {
		part := s.partOf(buf, byRank, rank)
		if elem.Overlap(slice, part) && elem.Address(slice) > elem.Address(part) {
			return true
		}
	}
	return false
}

// reduceScatterDirect sends a segment of each part straight to its rank, so that each byte travels once.
func (s *callState) reduceScatterDirect(send, recv []byte, byRank parts, segment span, combine Combiner) {
	for _, peer := range s.sequence.otherRanks() {
		s.startSend(s.segmentOf(send, byRank, peer, segment), peer)
	}
	s.reduceFromAll(s.segmentOf(send, byRank, s.rank, segment), recv, elem.Overlap(send, recv), combine)
	s.waitAll()
}

// reduceScatterThroughLeaders packs a segment of every part in the layout's order. Each team reduces that to its leader,
// the leaders run a reduce-scatter, and each leader scatters its team's parts. The leaders do not keep rank order, so
// for a user-defined operator all ranks form one team.
func (s *callState) reduceScatterThroughLeaders(send, recv []byte, byRank, byPosition parts, segment span, kind reduce.Kind, combine Combiner) {
	l := s.sequence.layoutFor(kind)
	for position := range s.size {
		byPosition.offsets[position+1] = byPosition.offsets[position] + len(s.segmentOf(send, byRank, l.rank(position), segment))
	}
	total := byPosition.start(s.size)
	both := s.scratchBytes(2 * total)
	packed, incoming := both[:total], both[total:]
	for position := range s.size {
		copy(s.partOf(packed, byPosition, position), s.segmentOf(send, byRank, l.rank(position), segment))
	}
	g := l.leaders()
	shape := g.teamTree(reduceFan)
	if kind == reduce.Custom {
		shape = treeShape{l, l.all(), 0, reduceFan}
	}
	t := s.sequence.up.build(shape)
	s.reduceTree(t, packed, packed, incoming, combine)
	if t.parent.rank == transport.ProcNull && kind != reduce.Custom {
		s.reduceScatterHalving(g, packed, incoming, byPosition, combine)
	}
	s.recv(s.partsOf(packed, byPosition, t.parent.subtree), t.parent.rank)
	for _, child := range t.children {
		s.sendOverlapped(s.partsOf(packed, byPosition, child.subtree), child.rank)
	}
	copy(recv, s.partOf(packed, byPosition, l.self))
	s.waitAll()
}

// reduceScatterHalving is recursive halving for any number of leaders: the rounds of allgatherBruck in reverse. In each
// round a leader hands on the far half of the run of teams that it still reduces for.
func (s *callState) reduceScatterHalving(g leaders, packed, incoming []byte, byPosition parts, combine Combiner) {
	for distance := 1 << (bits.Len(uint(g.size-1)) - 1); distance > 0; distance /= 2 {
		count := min(distance, g.size-distance)
		for _, positions := range g.run(g.self+distance, count, make([]span, 0, 2)) {
			s.startSend(s.partsOf(packed, byPosition, positions), g.rank(g.self+distance))
		}
		for _, positions := range g.run(g.self, count, make([]span, 0, 2)) {
			sum := s.partsOf(packed, byPosition, positions)
			s.recv(incoming[:len(sum)], g.rank(g.self-distance))
			if s.ok() {
				combine(sum, sum, incoming[:len(sum)])
			}
		}
		s.waitAll()
	}
}
