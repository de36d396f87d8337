package accounting

import (
	"cmp"
	"slices"
	"time"
)

// tally adds up one job's memory.
type tally struct {
	memory Breakdown
	// othersShare is the part of memory.Segments that falls to other jobs, less our share of the segments left out of it.
	othersShare int64
	// tied is the memory of segments that are certainly the job's own.
	tied int64
	// pooled is the part of memory.Segments that is hugetlb pages, and pooledTied the part of tied.
	pooled, pooledTied int64
	// unsized is the length of mappings in which segments of hidden size may have more pages than they show.
	unsized int64
	// doubt is the most by which the need may be off.
	doubt int64
}

// measure works out the figures of a job from its processes, and then from the kernel's counters.
func (job *Job) measure(sample *Sample, members []*ProcessSample, segments map[SegmentID]*segmentUse) {
	var t tally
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
	job.Exact = job.Exact && t.doubt <= Tolerance(need)/2
}

// addProcesses adds the memory outside segments, and reports whether any process could be read.
func (job *Job) addProcesses(memory *Breakdown, members []*ProcessSample) (anyRead bool) {
	// Slurm's daemons alone would make another user's job look tiny.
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

func (job *Job) addSegments(t *tally, sample *Sample, members []*ProcessSample, segments map[SegmentID]*segmentUse) {
	began, uids := sample.origin(members)
	counted := job.charge() != nil || sample.growth != nil
	for _, use := range heldBy(members, segments) {
		segment := use.seenFrom(job.ID)
		segment.Foreign = use.isForeign(began, uids...)
		job.Segments = append(job.Segments, segment)
		t.othersShare -= segment.Resident / int64(len(use.holders))
		// Such a segment will be there for a rerun too, and the counters have whatever of it is the job's.
		if counted && segment.Foreign && segment.Kind.outlivesHolders() {
			continue
		}
		t.othersShare += segment.Resident
		t.memory.Segments += segment.Resident
		t.memory.Swap += segment.Swapped
		if use.pooled {
			t.pooled += segment.Resident
		}
		switch own := !segment.Foreign && len(use.holders) == 1 && sample.isFilledByHolder(use); {
		case own && use.pooled:
			t.pooledTied += segment.Resident
		case own:
			t.tied += segment.Resident + segment.Swapped
		case sample.growth != nil:
			t.doubt += segment.Resident
		}
		if !segment.Exact {
			t.unsized += max(0, covered(use.mappings)-segment.Resident)
			job.Exact = job.Exact && counted && !use.pooled
		}
	}
	slices.SortStableFunc(job.Segments, func(a, b Segment) int { return cmp.Compare(b.Resident, a.Resident) })
}

// origin returns when a job began, and the users that it runs as.
func (s *Sample) origin(members []*ProcessSample) (began time.Time, uids []int) {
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

// charge returns the counters of the job's own cgroup, or nil if it has none.
func (job *Job) charge() *charge {
	if job.Cgroup == nil {
		return nil
	}
	return job.Cgroup.charge
}

// chargedFor returns what the job's own cgroup certainly holds, or nil if it has none.
func (job *Job) chargedFor(shown Breakdown) *int64 {
	if c := job.charge(); c != nil {
		return new(c.certain(shown) + max(c.Hugetlb, shown.Hugetlb))
	}
	return nil
}

// attribute works out what is certainly the job's own. Private is the need of its processes outside segments.
func (job *Job) attribute(t *tally, g *growth, private int64) {
	switch {
	// The cgroup of a supervised command holds the rest of its job too, for which the command is not to be stopped.
	case job.charge() != nil && (g == nil || !g.supervised):
		job.Attributed = job.chargedFor(Breakdown{
			PageTables: t.memory.PageTables, Sockets: t.memory.Sockets, Hugetlb: t.memory.Hugetlb + t.pooledTied,
		})
	case g != nil:
		// A segment that is charged elsewhere is not the job's, whatever its age.
		job.Attributed = new(private + min(t.tied, g.Shared+t.memory.Swap) + t.pooledTied + g.attributed)
	default:
		job.Attributed = new(private + t.tied + t.pooledTied)
	}
}

// addUnheld adds the memory that only the kernel's counters show.
func (job *Job) addUnheld(t *tally, sample *Sample, members []*ProcessSample) {
	c, g := job.charge(), sample.growth
	switch {
	case c != nil && g != nil:
		c.cover(&t.memory, t.pooled)
		t.doubt = min(t.doubt, t.memory.Need()-c.certain(t.memory))
		t.memory.Kernel = max(t.memory.Kernel, min(g.unheld.Kernel, t.memory.Kernel+c.maybeSlab(t.memory)))
	case c != nil:
		c.cover(&t.memory, t.pooled)
		t.doubt += min(c.maybeSlab(t.memory), c.nodeKernel+bufferCount(members)*largestBuffer)
	case g != nil:
		t.memory.add(g.unheld)
		if g.Contended { // the counter is then a poor guide to the pages that such segments hide
			t.doubt += t.unsized
		}
	}
	if g != nil {
		job.Enclosing = &g.Enclosing
		t.doubt += g.doubt
		// The cgroup's charge makes up for the processes that could not be read.
		job.Exact = job.Exact || c != nil && !job.Complete
	}
	files := sample.unheld.filesAmong(t.memory.OtherShared, t.unsized, job.UID)
	t.memory.TmpfsFiles += files
	t.memory.OtherShared -= files
}
