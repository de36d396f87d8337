package accounting

import (
	"maps"
	"slices"
)

// MaxSharedWith is the most IDs in a [Segment.SharedWith]. Without a limit, a report would grow with the square
// of the number of jobs that hold one segment.
const MaxSharedWith = 16

// seenFrom returns the segment as one of the jobs that hold it sees it.
func (u *segmentUse) seenFrom(job string) Segment {
	if u.HolderJobs == nil {
		u.HolderJobs = slices.Sorted(maps.Keys(u.holders))
	}
	segment := u.Segment
	segment.Holders = u.holders[job]
	segment.SharedWithCount = len(u.HolderJobs) - 1
	segment.SharedWith = make([]string, 0, min(segment.SharedWithCount, MaxSharedWith))
	for _, other := range u.HolderJobs {
		if len(segment.SharedWith) == MaxSharedWith {
			break
		}
		if other != job {
			segment.SharedWith = append(segment.SharedWith, other)
		}
	}
	return segment
}
