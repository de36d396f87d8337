package coll

// parts divides a buffer among the ranks, in their order.
type parts struct {
	each    int   // bytes
	offsets []int // instead, if they differ: where each starts, and then the end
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

// evenParts divides a slice of the caller's, which must have so many bytes for each rank.
func (s *step) evenParts(name string, length, each int) parts {
	s.expectLength(name, length, each*s.size)
	return parts{each: each}
}

// countedParts divides a slice of the caller's, which the counts must fill.
func (s *step) countedParts(name string, bytes int, counts []int) parts {
	self, length := s.rank, bytes/s.elem
	if len(counts) != s.size {
		s.spoil("rank %d gave %d counts for %s, and must give one for each of the %d ranks", self, len(counts), name, s.size)
		return parts{}
	}
	offsets, total := make([]int, len(counts)+1), 0
	for rank, count := range counts {
		switch {
		case count < 0:
			s.spoil("rank %d gave the negative count %d for rank %d's part of %s", self, count, rank, name)
			return parts{}
		case count > length-total: // checked before adding, so that nothing overflows
			s.spoil("%s has %d elements on rank %d, too few for its counts: rank %d's part of %d would start at %d",
				name, length, self, rank, count, total)
			return parts{}
		}
		total += count
		offsets[rank+1] = total * s.elem
	}
	s.expectLength(name, bytes, total*s.elem)
	return parts{offsets: offsets}
}

// expectOwnPart spoils the step unless one of the caller's slices is as long as this rank's part.
func (s *step) expectOwnPart(name string, length int, p parts) {
	s.expectLength(name, length, p.size(s.rank))
}

// of returns a rank's part of a buffer.
func (s *step) of(buf []byte, p parts, rank int) []byte {
	return s.part(buf, span{p.start(rank), p.start(rank + 1)})
}

// segmentOf returns a range of a rank's part of a buffer, or as much of the range as the part has.
func (s *step) segmentOf(buf []byte, p parts, rank int, within span) []byte {
	start, end := p.start(rank), p.start(rank+1)
	return s.part(buf, span{min(start+within.lo, end), min(start+within.hi, end)})
}

// digestOf condenses counts that all ranks must agree on.
func digestOf(counts []int) int {
	digest := uint64(len(counts))
	for _, count := range counts {
		digest = (digest ^ digest>>29 ^ uint64(count)) * 0xbf58476d1ce4e5b9
	}
	return int(digest)
}
