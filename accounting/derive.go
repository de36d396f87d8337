package accounting

import (
	"cmp"
	"slices"
)

// Derive groups a sample's processes into jobs and works out their memory. It reads nothing.
func Derive(sample *Sample) *Report {
	processes := make([]*ProcessSample, len(sample.Processes))
	for i := range processes {
		processes[i] = &sample.Processes[i]
	}
	jobOf := assignJobs(processes)
	segments := gatherSegments(sample, jobOf)
	members := map[string][]*ProcessSample{}
	if sample.EmptyJob != "" {
		members[sample.EmptyJob] = nil
	}
	for _, p := range processes {
		if !p.Bystander {
			members[jobOf[p.PID]] = append(members[jobOf[p.PID]], p)
		}
	}
	report := &Report{
		Version: ReportVersion, Host: sample.Host, Time: sample.Time, Memory: sample.Memory,
		Jobs: make([]Job, 0, len(members)), Leftovers: deriveLeftovers(sample),
	}
	for id, processes := range members {
		job := describeJob(sample, id, processes)
		if sample.CgroupsOnly {
			job.Complete = job.Cgroup != nil
			job.Attributed = job.chargedFor(Breakdown{})
		} else {
			job.measure(sample, processes, segments)
		}
		report.Jobs = append(report.Jobs, job)
	}
	slices.SortFunc(report.Jobs, func(a, b Job) int {
		return cmp.Or(
			cmp.Compare(orZero(b.Total), orZero(a.Total)),
			cmp.Compare(b.unreclaimable(), a.unreclaimable()),
			cmp.Compare(orZero(b.RSSSum), orZero(a.RSSSum)),
			cmp.Compare(a.ID, b.ID))
	})
	return report
}

// deriveLeftovers returns the sample's leftovers in the report's form, largest first.
func deriveLeftovers(sample *Sample) []Segment {
	leftovers := []Segment{}
	for _, l := range sample.Leftovers {
		leftovers = append(leftovers, Segment{
			Kind: l.Segment.Kind, Name: l.Name, Device: l.Segment.Device, Inode: l.Segment.Inode,
			Resident: max(0, l.Allocated-l.Swapped), Swapped: l.Swapped, Exact: true,
			Holders: []int{}, SharedWith: []string{}, Owner: sample.userName(l.UID), Orphan: l.Orphan,
		})
	}
	slices.SortFunc(leftovers, func(a, b Segment) int {
		return cmp.Or(cmp.Compare(b.Resident, a.Resident), cmp.Compare(a.Name, b.Name))
	})
	return leftovers
}

// describeJob returns a job with its identity and its list of processes, but without any measurements of them.
func describeJob(sample *Sample, id string, members []*ProcessSample) Job {
	job := Job{
		ID: id, Kind: kindOf(id), Cgroup: sample.Cgroups[id],
		Missing: []Missing{}, Processes: make([]Process, len(members)), Segments: []Segment{},
	}
	if len(members) > 0 {
		first := mainProcess(members)
		job.Command = first.Command
		job.UID, job.User = first.jobUID(), sample.userName(first.jobUID())
	}
	for i, p := range members {
		job.Processes[i] = Process{PID: p.PID, Started: p.Started, Name: p.Name, Command: p.Command, SlurmDaemon: p.SlurmDaemon}
	}
	return job
}

func (job *Job) unreclaimable() int64 {
	if job.Cgroup == nil {
		return 0
	}
	return orZero(job.Cgroup.Unreclaimable)
}

// heldBy returns the distinct segments that any of the processes hold.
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

// addKnown adds two figures, either of which may be nil for unknown. The result is nil only if both are.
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
