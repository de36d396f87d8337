package coll

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// parts describes how a buffer is divided among the ranks, in rank order.
type parts struct {
	each    int   // the bytes in each part, if all parts are equal
	offsets []int // otherwise the start of each part, and then the end of the last
}

func (p parts) start(rank int) int {
	if p.offsets != nil {
		return p.offsets[rank]
	}
	return rank * p.each
}

func (p parts) size(rank int) int { return p.start(rank+1) - p.start(rank) }

func (p parts) longest() int {
	longest := p.each
	for rank := range len(p.offsets) - 1 {
		longest = max(longest, p.size(rank))
	}
	return longest
}

// evenParts divides the caller's slice called name into parts of each bytes, and checks its length.
func (s *callState) evenParts(name string, length, each int) parts {
	s.expectLength(name, length, each*s.size)
	return parts{each: each}
}

// countedParts divides the caller's slice called name by counts, and checks that the counts fill it exactly.
func (s *callState) countedParts(name string, bytes int, counts []int) parts {
	self, length := s.rank, bytes/s.elem
	if len(counts) != s.size {
		s.mismatchf("rank %d gave %d counts for %s, and must give one for each of the %d ranks", self, len(counts), name, s.size)
		return parts{}
	}
	offsets, total := s.newOffsets(), 0
	for rank, count := range counts {
		switch {
		case count < 0:
			s.mismatchf("rank %d gave the negative count %d for rank %d's part of %s", self, count, rank, name)
			return parts{}
		case count > length-total: // checked before adding, so that nothing overflows
			s.mismatchf("%s has %d elements on rank %d, too few for its counts: rank %d's part of %d would start at %d",
				name, length, self, rank, count, total)
			return parts{}
		}
		total += count
		offsets[rank+1] = total * s.elem
	}
	s.expectLength(name, bytes, total*s.elem)
	return parts{offsets: offsets}
}

// newOffsets returns room for the offsets of parts, with 0 in the first. A collective may call it twice.
func (s *callState) newOffsets() []int {
	kept := &s.sequence.offsets[s.offsetsInUse]
	s.offsetsInUse++
	if *kept == nil {
		*kept = make([]int, s.size+1)
	}
	return *kept
}

// copyOwnPart is copy for the part that a rank sends to itself, which may be long.
func copyOwnPart(dst, src []byte) {
	if len(src) < longMessage || elem.Overlap(dst, src) {
		copy(dst, src)
		return
	}
	// cpu.Copy cannot be preempted, so each call is kept short enough not to delay the garbage collector.
	for piece := range slices.Chunk(src, networkSegment) {
		dst = dst[cpu.Copy(dst, piece):]
	}
}

// expectOwnPart records a mismatch unless the caller's slice called name is as long as this rank's part.
func (s *callState) expectOwnPart(name string, length int, p parts) {
	s.expectLength(name, length, p.size(s.rank))
}

// partOf returns a rank's part of a buffer.
func (s *callState) partOf(buf []byte, p parts, rank int) []byte {
	return s.slice(buf, span{p.start(rank), p.start(rank + 1)})
}

// segmentOf returns a range of a rank's part of a buffer, or as much of the range as the part has.
func (s *callState) segmentOf(buf []byte, p parts, rank int, within span) []byte {
	start, end := p.start(rank), p.start(rank+1)
	return s.slice(buf, span{min(start+within.lo, end), min(start+within.hi, end)})
}

// partsOf returns the parts of a span of ranks or positions.
func (s *callState) partsOf(buf []byte, p parts, of span) []byte {
	return s.slice(buf, span{p.start(of.lo), p.start(of.hi)})
}

// forwardedPart returns how many bytes of an equal part of each bytes travel through other ranks: all or none. For none
// it sets longBit, so that the empty messages show whether all ranks have decided alike.
func (s *callState) forwardedPart(each, longest int) int {
	if each > longest || each*s.size > s.sequence.layout.segmentSize {
		s.tag |= longBit
		return 0
	}
	return each
}

// hasLongParts reports whether the parts are to travel directly.
func (s *callState) hasLongParts() bool { return s.tag&longBit != 0 }

// digestOf hashes the counts, which all ranks must agree on.
// The datatype is included because a rank may receive only empty parts, whose datatype the transport does not check.
func digestOf(counts []int, datatype elem.Datatype) int {
	digest := uint64(len(counts)) + uint64(datatype)*lengthMixer
	for _, count := range counts {
		digest = (digest ^ digest>>29 ^ uint64(count)) * 0xbf58476d1ce4e5b9
	}
	return int(digest)
}
