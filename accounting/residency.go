package accounting

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// segmentUse is everything that a sample says about one segment.
type segmentUse struct {
	Segment                   // without what depends on the job that looks at it
	holders  map[string][]int // pids by job
	id       SegmentID
	mappings []Holding
	drift    int64       // the sum of the holders' SharedDrift
	measured SegmentSize // zero unless the segment is exact
	pooled   bool        // made of hugetlb pages
	writable bool        // by some holder
}

// predates reports whether the segment is known to have been made before some time.
func (u *segmentUse) predates(t time.Time) bool {
	return !u.measured.created.IsZero() && u.measured.created.Before(t)
}

// isForeign reports whether the segment was certainly not made by a job that began at some time, as some users.
func (u *segmentUse) isForeign(began time.Time, uids ...int) bool {
	return u.predates(began) || !u.measured.created.IsZero() && !slices.Contains(uids, u.measured.UID)
}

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
			use.pooled = use.pooled || holding.pooled || id.Kind == Hugetlb
			if holding.Length > 0 {
				use.mappings = append(use.mappings, holding)
			}
		}
	}
	for id, use := range segments {
		measured, exact := sample.Sizes[id]
		use.settle(measured, exact)
		if exact {
			use.Owner = sample.userName(measured.UID)
		}
	}
	return segments
}

// settle works out how much of the segment is resident and how much is swapped.
func (u *segmentUse) settle(measured SegmentSize, exact bool) {
	slices.SortFunc(u.mappings, func(a, b Holding) int { return cmp.Compare(a.end(), b.end()) })
	u.Exact, u.measured = exact, measured
	u.Swapped = max(measured.Swapped, bestDisjoint(u.mappings, func(h Holding) int64 { return h.Swapped }))
	u.Resident = bestDisjoint(u.mappings, func(h Holding) int64 { return h.RSS })
	if exact {
		u.Resident = max(u.Resident, measured.Allocated-u.Swapped)
		return
	}
	// Processes that map the same range may have touched different pages of it, which only PSS shows. But
	// each page that was mapped or unmapped during the scan may be in the sum of PSS once too often.
	var pss int64
	for _, h := range u.mappings {
		pss += h.PSS
	}
	u.Resident = max(u.Resident, min(pss-u.drift, covered(u.mappings)-u.Swapped))
}

func (h Holding) end() int64 { return h.Offset + h.Length }

// bestDisjoint returns the largest sum of a figure over mappings that do not overlap, and so have no page in
// common. The mappings are in order of their ends.
func bestDisjoint(mappings []Holding, figure func(Holding) int64) int64 {
	best := make([]int64, len(mappings)+1) // best[n] is the answer for the first n
	for i, h := range mappings {
		before := sort.Search(i, func(j int) bool { return mappings[j].end() > h.Offset })
		best[i+1] = max(best[i], best[before]+figure(h))
	}
	return best[len(mappings)]
}

// covered returns how many bytes lie in at least one mapping. The mappings are in order of their ends.
func covered(mappings []Holding) int64 {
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
