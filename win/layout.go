package win

import (
	"fmt"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
)

// span is a range of a segment's bytes.
type span struct{ start, end int }

func (s span) len() int { return s.end - s.start }

// layout says where each rank's part lies. A segment holds the parts in rank order and nothing else:
//
//	| part 0 | part 1 | part 2 |        by default
//	| part 0 |  | part 1 |   | part 2 |  each on a multiple of the alignment, if there is one
type layout []span

// newLayout places parts of the given sizes, each of which is at most shm.MaxSize.
func newLayout(partBytes []int, alignment int) (layout, error) {
	parts, end := make(layout, len(partBytes)), 0
	for rank, bytes := range partBytes {
		start := roundUp(end, max(alignment, 1))
		end = start + bytes
		if end > shm.MaxSize {
			return nil, fmt.Errorf("the parts of ranks 0 to %d come to %s, and a window holds at most %s",
				rank, size.Format(end), size.Format(shm.MaxSize))
		}
		parts[rank] = span{start, end}
	}
	return parts, nil
}

func (l layout) bytes() int { return l[len(l)-1].end }

// reservedBy returns the range that a rank reserves. That is its part or, if all pages must be huge, the huge pages
// that start in its part.
func (l layout) reservedBy(rank int, huge shm.HugePages) span {
	share := l[rank]
	if huge != shm.HugePagesRequired {
		return share
	}
	if rank+1 < len(l) {
		share.end = l[rank+1].start
	}
	return span{roundUp(share.start, shm.HugePageSize), roundUp(share.end, shm.HugePageSize)}
}

// hugeBytes returns how much of the window can be in huge pages. A page can be huge only if a single rank reserves all
// of it.
func (l layout) hugeBytes(huge shm.HugePages) (bytes int) {
	for rank := range l {
		share := l.reservedBy(rank, huge)
		bytes += max(0, share.end-share.end%shm.HugePageSize-roundUp(share.start, shm.HugePageSize))
	}
	return bytes
}

// trailer returns where the trailer lies. Without a trailer the span is empty, at the end of the parts.
func (l layout) trailer(o options) span {
	if o.RMA == nil || o.Named {
		return span{l.bytes(), l.bytes()}
	}
	start := roundUp(l.bytes(), os.Getpagesize())
	return span{start, start + o.RMA.TrailerBytes}
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// bytesIn returns the size of n elements, and checks both n and T.
func bytesIn[T any](n int) (int, error) { return elem.BytesIn[T](n, shm.MaxSize) }
