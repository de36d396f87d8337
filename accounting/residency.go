package accounting

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"
)

// segmentUse is everything that a sample says about one segment.
type segmentUse struct {
	Segment                   // without the fields that differ from job to job; see seenFrom
	holders  map[string][]int // pids by job
	id       SegmentID
	mappings []Holding
	drift    int64       // the sum of the holders' SharedDrift
	measured SegmentSize // zero unless the segment is exact
	hugetlb  bool        // made of hugetlb pages
	writable bool        // by some holder
}

// predates reports whether the segment is known to have been created before t.
func (u *segmentUse) predates(t time.Time) bool {
	return !u.measured.created.IsZero() && u.measured.created.Before(t)
}

// isForeign reports whether the segment was certainly not created by a job with the given start time and users.
func (u *segmentUse) isForeign(began time.Time, uids ...int) bool {
	return u.predates(began) || !u.measured.created.IsZero() && !slices.Contains(uids, u.measured.UID)
}

// gatherSegments merges the holdings of all processes into one segmentUse for each segment. jobOf has the job ID of
// each pid, and may be nil.
func gatherSegments(sample *Sample, jobOf map[int]string) map[SegmentID]*segmentUse {
	segments := map[SegmentID]*segmentUse{}
	for i := range sample.Processes {
		p := &sample.Processes[i]
		job := jobOf[p.PID]
		for _, holding := range p.Holdings {
			id := holding.Segment
			use := segments[id]
			if use == nil {
				use = &segmentUse{
					Segment: Segment{Kind: id.Kind, Name: holding.Name, Device: id.Device, Inode: id.Inode},
					holders: map[string][]int{}, id: id,
				}
				use.Owner = sample.userName(p.UID)
				segments[id] = use
			}
			if pids := use.holders[job]; len(pids) == 0 || pids[len(pids)-1] != p.PID {
				use.holders[job] = append(pids, p.PID)
				use.drift += p.SharedDrift
			}
			use.writable = use.writable || holding.writable
			use.hugetlb = use.hugetlb || holding.hugetlb || id.Kind == Hugetlb
			if holding.Length > 0 {
				use.mappings = append(use.mappings, holding)
			}
		}
	}
	for id, use := range segments {
		measured, exact := sample.Sizes[id]
		use.computeResident(measured, exact)
		if exact {
			use.Owner = sample.userName(measured.UID)
		}
	}
	return segments
}

// computeResident works out how much of the segment is resident and how much is swapped. If exact is false, the
// kernel's size of the segment is unknown, and the result is a lower bound from the mappings.
func (u *segmentUse) computeResident(measured SegmentSize, exact bool) {
	slices.SortFunc(u.mappings, func(a, b Holding) int { return cmp.Compare(a.end(), b.end()) })
	u.Exact, u.measured = exact, measured
	u.Swapped = max(measured.Swapped, maxDisjointSum(u.mappings, func(h Holding) int64 { return h.Swapped }))
	u.Resident = maxDisjointSum(u.mappings, func(h Holding) int64 { return h.RSS })
	if exact {
		u.Resident = max(u.Resident, measured.Allocated-u.Swapped)
		return
	}
	// Processes that map the same range may have touched different pages of it, which only the sum of their PSS shows.
	// But a page that was mapped or unmapped during the scan may be in that sum twice, so the drift is subtracted.
	var pss int64
	for _, h := range u.mappings {
		pss += h.PSS
	}
	u.Resident = max(u.Resident, min(pss-u.drift, unionLength(u.mappings)-u.Swapped))
}

func (h Holding) end() int64 { return h.Offset + h.Length }

// maxDisjointSum returns the largest sum of a figure over mappings that do not overlap, and so have no page in common.
// This is weighted interval scheduling, solved by dynamic programming. The mappings must be sorted by end.
func maxDisjointSum(mappings []Holding, figure func(Holding) int64) int64 {
	best := make([]int64, len(mappings)+1) // best[n] is the answer for the first n
	for i, h := range mappings {
		before := sort.Search(i, func(j int) bool { return mappings[j].end() > h.Offset })
		best[i+1] = max(best[i], best[before]+figure(h))
	}
	return best[len(mappings)]
}

// unionLength returns how many bytes lie in at least one mapping. The mappings must be sorted by end.
func unionLength(mappings []Holding) int64 {
	if len(mappings) == 0 {
		return 0
	}
	var total int64
	lowest := mappings[len(mappings)-1].end()
	for _, h := range slices.Backward(mappings) {
		total += max(0, min(lowest, h.end())-h.Offset)
		lowest = min(lowest, h.Offset)
	}
	return total
}

// seenFrom returns the segment as it is reported for one of the jobs that hold it.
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
