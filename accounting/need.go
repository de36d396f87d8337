package accounting

import (
	"cmp"
	"slices"
	"time"
)

// jobTotals holds the running sums for one job's memory.
type jobTotals struct {
	memory Breakdown
	// othersShare is subtracted from the need to get the job's total. It is the other jobs' share of memory.Segments,
	// less this job's share of the segments that memory.Segments leaves out.
	othersShare int64
	// attributed is the memory of the segments that are certainly the job's own, apart from hugetlb pages.
	attributed int64
	// hugetlb is the part of memory.Segments that is hugetlb pages. attributedHugetlb is the part of those that is
	// certainly the job's own.
	hugetlb, attributedHugetlb int64
	// unsized is how much more the segments of unknown size may hold than their mappings show.
	unsized int64
	// uncertainty is the most by which the need may be off.
	uncertainty int64
}

// measure works out the figures of a job from its processes, and then from the kernel's counters.
func (job *Job) measure(sample *Sample, members []*ProcessSample, segments map[SegmentID]*segmentUse) {
	var t jobTotals
	anyRead := job.addProcesses(&t.memory, members)
	job.Complete = len(job.Missing) == 0
	job.Exact = job.Complete
	t.memory.Sockets = socketBytes(members, sample.sockets)
	job.Attributed = job.chargedFor(t.memory)
	if !anyRead && (sample.growth == nil || len(members) > 0 && job.charge() == nil) {
		return
	}
	private := t.memory.Need()
	job.addSegments(&t, sample, members, segments)
	job.attribute(&t, sample.growth, private)
	job.addUnheld(&t, sample, members)

	need := t.memory.Need()
	total := need - t.memory.Swap - t.othersShare + t.memory.DirtyFiles + t.memory.CleanFiles + t.memory.LazyFree
	job.Total, job.Need, job.Breakdown = &total, &need, &t.memory
	job.Exact = job.Exact && t.uncertainty <= Tolerance(need)/2
}

// addProcesses adds the memory outside segments, and reports whether any process could be read.
func (job *Job) addProcesses(memory *Breakdown, members []*ProcessSample) (anyRead bool) {
	// A Slurm daemon's figures are public. If they were the only ones counted, another user's job would look tiny.
	anyRead = slices.ContainsFunc(members, func(p *ProcessSample) bool { return p.Unreadable == "" })
	for i, p := range members {
		process := &job.Processes[i]
		process.RSS, process.HighWater = p.RSS, p.HighWater
		if p.Unreadable == "" {
			process.PSS = new(p.PSS)
		}
		if p.Unreadable == "" || p.SlurmDaemon && p.RSS != nil && anyRead {
			own := p.Own
			own.Private = max(0, own.Private-p.Released)
			process.Private, process.Anonymous = new(own.Private), new(max(0, p.anonymous-p.Released))
			process.FreesLazily = own.LazyFree > 0
			memory.add(own)
		} else {
			job.Missing = append(job.Missing, Missing{PID: p.PID, Reason: p.Unreadable})
		}
		job.PSS, job.RSSSum = addKnown(job.PSS, process.PSS), addKnown(job.RSSSum, process.RSS)
	}
	return anyRead
}

// addSegments lists the segments that the job holds, and adds each to t once.
func (job *Job) addSegments(t *jobTotals, sample *Sample, members []*ProcessSample, segments map[SegmentID]*segmentUse) {
	began, uids := sample.startAndUIDs(members)
	counted := job.charge() != nil || sample.growth != nil
	for _, use := range heldBy(members, segments) {
		segment := use.seenFrom(job.ID)
		segment.Foreign = use.isForeign(began, uids...)
		job.Segments = append(job.Segments, segment)
		t.othersShare -= segment.Resident / int64(len(use.holders))
		// A foreign file or System V segment will still exist when the job is run again, so the job does not need
		// memory for it. Any pages that the job added to it are in the kernel's counters.
		if counted && segment.Foreign && segment.Kind.outlivesHolders() {
			continue
		}
		t.othersShare += segment.Resident
		t.memory.Segments += segment.Resident
		t.memory.Swap += segment.Swapped
		if use.hugetlb {
			t.hugetlb += segment.Resident
		}
		own := !segment.Foreign && len(use.holders) == 1 && sample.isFilledByHolder(use)
		switch {
		case own && use.hugetlb:
			t.attributedHugetlb += segment.Resident
		case own:
			t.attributed += segment.Resident + segment.Swapped
		case sample.growth != nil:
			t.uncertainty += segment.Resident
		}
		if !segment.Exact {
			t.unsized += max(0, unionLength(use.mappings)-segment.Resident)
			job.Exact = job.Exact && counted && !use.hugetlb
		}
	}
	slices.SortStableFunc(job.Segments, func(a, b Segment) int { return cmp.Compare(b.Resident, a.Resident) })
}

// startAndUIDs returns when a job began, and the users that it runs as.
func (s *Sample) startAndUIDs(members []*ProcessSample) (began time.Time, uids []int) {
	for _, p := range members {
		if started := startTime(s.boot, p.Started); began.IsZero() || started.Before(began) {
			began = started
		}
		if !p.SlurmDaemon && !slices.Contains(uids, p.UID) {
			uids = append(uids, p.UID)
		}
	}
	if s.growth != nil {
		began = s.growth.began
	}
	return began, uids
}

// isFilledByHolder is false for a segment that another job is likely to have filled and closed.
func (s *Sample) isFilledByHolder(use *segmentUse) bool {
	if s.growth != nil {
		return !s.growth.contested[use.id]
	}
	return use.writable || !use.Kind.outlivesHolders()
}

// charge returns the counters of the job's own cgroup, or nil if the job has no such cgroup.
func (job *Job) charge() *charge {
	if job.Cgroup == nil {
		return nil
	}
	return job.Cgroup.charge
}

// chargedFor returns the memory that the job's own cgroup certainly holds, or nil if the job has no such cgroup. shown
// is the memory that the job's processes show.
func (job *Job) chargedFor(shown Breakdown) *int64 {
	if c := job.charge(); c != nil {
		return new(c.minUnreclaimable(shown) + max(c.Hugetlb, shown.Hugetlb))
	}
	return nil
}

// attribute sets job.Attributed. private is the need of the job's processes outside segments.
func (job *Job) attribute(t *jobTotals, g *growth, private int64) {
	switch {
	// A supervised command's cgroup also holds the rest of its Slurm job or container. The command must not be stopped
	// for that memory, so it takes the next case.
	case job.charge() != nil && (g == nil || !g.supervised):
		job.Attributed = job.chargedFor(Breakdown{
			PageTables: t.memory.PageTables, Sockets: t.memory.Sockets, Hugetlb: t.memory.Hugetlb + t.attributedHugetlb,
		})
	case g != nil:
		// A segment that is charged to another cgroup is not the job's, whatever its age. So g.Shared caps the
		// segments.
		job.Attributed = new(private + min(t.attributed, g.Shared+t.memory.Swap) + t.attributedHugetlb + g.attributed)
	default:
		job.Attributed = new(private + t.attributed + t.attributedHugetlb)
	}
}

// addUnheld adds the memory that only the kernel's counters show.
func (job *Job) addUnheld(t *jobTotals, sample *Sample, members []*ProcessSample) {
	c, g := job.charge(), sample.growth
	switch {
	case c != nil && g != nil:
		c.raiseToCharge(&t.memory, t.hugetlb)
		t.uncertainty = min(t.uncertainty, t.memory.Need()-c.minUnreclaimable(t.memory))
		t.memory.Kernel = max(t.memory.Kernel, min(g.unheld.Kernel, t.memory.Kernel+c.maxReclaimableSlab(t.memory)))
	case c != nil:
		c.raiseToCharge(&t.memory, t.hugetlb)
		t.uncertainty += min(c.maxReclaimableSlab(t.memory), c.nodeKernel+bufferCount(members)*maxBufferBytes)
	case g != nil:
		t.memory.add(g.unheld)
		if g.Contended { // the counter then says little about the unmapped pages of segments of unknown size
			t.uncertainty += t.unsized
		}
	}
	if g != nil {
		job.Enclosing = &g.Enclosing
		t.uncertainty += g.uncertainty
		// The cgroup's charge makes up for the processes that could not be read.
		job.Exact = job.Exact || c != nil && !job.Complete
	}
	files := sample.unheld.tmpfsPart(t.memory.OtherShared, t.unsized, job.UID)
	t.memory.TmpfsFiles += files
	t.memory.OtherShared -= files
}
