package bufpool

import (
	"slices"
	"sort"
)

// span is a range of offsets in an arena.
type span struct{ start, end int }

func (s span) len() int { return s.end - s.start }

// freeList is an address-ordered first-fit allocator. Its spans are sorted, and none is empty or touches the next.
type freeList []span

// take removes the first span of a length that starts at a multiple of alignment, if there is one.
func (l *freeList) take(length, alignment int) (span, bool) {
	for i, free := range *l {
		start := roundUp(free.start, alignment)
		taken := span{start, start + length}
		if taken.end > free.end {
			continue
		}
		rest := []span{{free.start, taken.start}, {taken.end, free.end}}
		rest = slices.DeleteFunc(rest, func(s span) bool { return s.len() == 0 })
		*l = slices.Replace(*l, i, i+1, rest...)
		return taken, true
	}
	return span{}, false
}

// put returns a span that take gave out, and merges it with its free neighbours.
func (l *freeList) put(s span) {
	spans := *l
	first := sort.Search(len(spans), func(i int) bool { return spans[i].end >= s.start })
	last := first
	for last < len(spans) && spans[last].start <= s.end {
		s = span{min(s.start, spans[last].start), max(s.end, spans[last].end)}
		last++
	}
	*l = slices.Replace(spans, first, last, s)
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
