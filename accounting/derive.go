package accounting

import (
	"cmp"
	"slices"
)

// Derive groups a sample's processes into jobs and works out their memory. It reads nothing.
func Derive(sample *Sample) *Report {
	jobOf := assignJobs(sample)
	segments := gatherSegments(sample, jobOf)
	members := map[string][]*ProcessSample{}
	for i := range sample.Processes {
		if p := &sample.Processes[i]; !p.Bystander {
			members[jobOf[p.PID]] = append(members[jobOf[p.PID]], p)
		}
	}
	report := &Report{Version: ReportVersion, Host: sample.Host, Time: sample.Time, Jobs: []Job{}}
	for id, processes := range members {
		report.Jobs = append(report.Jobs, deriveJob(id, processes, segments))
	}
	slices.SortFunc(report.Jobs, func(a, b Job) int {
		return cmp.Or(
			cmp.Compare(orZero(b.Total), orZero(a.Total)),
			cmp.Compare(orZero(b.RSSSum), orZero(a.RSSSum)),
			cmp.Compare(a.ID, b.ID))
	})
	return report
}

func deriveJob(id string, members []*ProcessSample, segments map[SegmentID]*segmentUse) Job {
	oldest := slices.MinFunc(members, func(a, b *ProcessSample) int { return cmp.Compare(a.Started, b.Started) })
	job := Job{ID: id, Command: oldest.Command, Missing: []Missing{}, Segments: []Segment{}}
	var memory Breakdown
	for _, p := range members {
		process := Process{PID: p.PID, Name: p.Name, Command: p.Command, RSS: p.RSS}
		if p.Unreadable == "" {
			process.PSS = new(p.PSS)
			own := p.Own
			own.Private = max(0, own.Private-p.Released)
			memory.add(own)
		} else {
			job.Missing = append(job.Missing, Missing{PID: p.PID, Reason: p.Unreadable})
		}
		job.Processes = append(job.Processes, process)
		job.PSS, job.RSSSum = addKnown(job.PSS, process.PSS), addKnown(job.RSSSum, process.RSS)
	}
	job.Complete = len(job.Missing) == 0
	job.Exact = job.Complete
	if len(job.Missing) == len(members) {
		return job
	}

	total := memory.Private + memory.DirtyFiles + memory.CleanFiles + memory.Hugetlb + memory.PageTables
	for _, use := range heldBy(members, segments) {
		segment := use.seenFrom(id)
		total += segment.Resident / int64(len(use.holders))
		memory.Segments += segment.Resident
		memory.Swap += segment.Swapped
		job.Exact = job.Exact && segment.Exact
		job.Segments = append(job.Segments, segment)
	}
	slices.SortStableFunc(job.Segments, func(a, b Segment) int { return cmp.Compare(b.Resident, a.Resident) })
	job.Total, job.Need, job.Breakdown = &total, new(memory.Need()), &memory
	return job
}

// heldBy returns each segment that some of the processes hold, once.
func heldBy(processes []*ProcessSample, segments map[SegmentID]*segmentUse) []*segmentUse {
	var held []*segmentUse
	seen := map[SegmentID]bool{}
	for _, p := range processes {
		for _, holding := range p.Holdings {
			if !seen[holding.Segment] {
				seen[holding.Segment] = true
				held = append(held, segments[holding.Segment])
			}
		}
	}
	return held
}

// addKnown adds a figure to a sum, which stays unknown until it has one that is known.
func addKnown(sum, figure *int64) *int64 {
	if figure == nil {
		return sum
	}
	return new(orZero(sum) + *figure)
}

func orZero(figure *int64) int64 {
	if figure == nil {
		return 0
	}
	return *figure
}
