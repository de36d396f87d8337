package peak

import (
	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// enclosingTracker estimates the shared and kernel memory of a job that has no cgroup of its own. The counters of the
// enclosing cgroup include the memory of other processes, and only a sample can tell the two apart. If memory comes and
// goes before a sample is taken, the estimate from the polls has to stand in for the sample.
type enclosingTracker struct {
	first         counters // from before the job began
	atSample      counters // from the last poll before the latest sample
	atSampleStart counters // from the last poll before the sample that is being taken
	last          counters // from the latest poll
	polled        bool     // whether there has been a poll

	// ifQuiet is the highest need on the assumption that all growth of shared memory is the job's. ifContended counts only
	// the growth that the job's RSS or tmpfs also shows, for when the shared memory of other processes changes too.
	ifQuiet, ifContended candidate
	// othersActive says that the RSS of the other processes has changed since the job began.
	othersActive bool
	// othersFreedShared says that, after othersActive was set, shared memory was freed which neither the job's RSS nor
	// tmpfs showed. That memory probably belonged to another process.
	othersFreedShared bool
	// sampledSince says that a sample has been taken since the candidates were recorded.
	sampledSince bool
}

// counters are the figures of one poll that rise with the job's shared and kernel memory.
type counters struct {
	// shared is the cgroup's shared memory, less what another process maps. kernel is its kernel and socket memory.
	shared, kernel int64
	// private is the cgroup's unreclaimable private memory, less that of the other processes that are polled.
	private int64
	// mapped is the sum of the shared RSS of the job's processes, and tmpfs is what the usual tmpfs file systems hold.
	mapped, tmpfs int64
	// othersRSS is the RSS of the other processes that are polled.
	othersRSS int64
	// maxMapped is the highest shared RSS of one process.
	maxMapped int64
	// anonymous is the sum of the anonymous RSS of the job's processes.
	anonymous int64
}

// candidate is a possible peak: the highest estimate of the need since a sample. It keeps the counters of that moment,
// because a later fall in them shows that the peak has passed.
type candidate struct {
	need int64
	counters
}

func countersOf(poll Poll) counters {
	c := counters{shared: poll.Usage.Shared - poll.OthersMapped, tmpfs: poll.Tmpfs, othersRSS: poll.OthersAnonymous + poll.OthersMapped}
	c.private = poll.Usage.Unreclaimable() - poll.Usage.Shared - poll.Usage.Kernel - poll.Usage.Sockets - poll.OthersAnonymous
	for _, p := range poll.Processes {
		c.mapped += p.Shared
		c.maxMapped = max(c.maxMapped, p.Shared)
		c.anonymous += p.Anonymous
	}
	// On cgroup v1 the kernel's count includes reclaimable slab, and without a cgroup it is the whole node's.
	if poll.Usage.Version == cgroup.V2 {
		c.kernel = poll.Usage.Kernel + poll.Usage.Sockets
	}
	return c
}

// addPoll takes a poll, and returns the job's private memory according to the cgroup's counters. If polls can follow
// the other processes, that is the counters' growth since the job began. Because this figure drifts a little, the
// growth since the latest sample refines it.
func (e *enclosingTracker) addPoll(poll Poll, sampled *accounting.Job) (private int64) {
	e.last = countersOf(poll)
	if !e.polled {
		e.first, e.atSample = e.last, e.last
		e.polled = true
		e.first.private -= sampled.Breakdown.Private
	}
	e.othersActive = e.othersActive || max(e.last.othersRSS-e.first.othersRSS, e.first.othersRSS-e.last.othersRSS) > 2*rssSlack
	if c := e.ifQuiet; e.othersActive && c.shared-e.last.shared > accounting.Tolerance(0) && c.need > 0 {
		e.othersFreedShared = e.othersFreedShared || c.mapped+c.tmpfs-e.last.mapped-e.last.tmpfs <= rssSlack
	}
	private = sampled.Breakdown.Private + max(0, e.last.private-e.atSample.private)
	if !sampled.Enclosing.Busy {
		whole := e.last.private - e.first.private
		private = min(max(private, whole-rssSlack), whole)
	}
	return private
}

// sharedGrowth returns two figures for the growth of the job's shared memory since the latest sample. grown assumes
// that the shared memory of other processes has changed only as the polls show. atMost assumes that they have freed
// everything except what one of them still maps.
func (e *enclosingTracker) sharedGrowth(sampled accounting.Enclosing) (grown, atMost int64) {
	return e.last.shared - (sampled.Shared - sampled.Mapped), e.last.shared - (sampled.Shared - sampled.OthersShared)
}

// freed returns how much of the latest sample's shared and kernel memory has been freed since. Without this correction,
// the memory of a job's next phase would be added to that of its previous phase.
func (e *enclosingTracker) freed(memory accounting.Breakdown, sampled accounting.Enclosing) int64 {
	grown, atMost := e.sharedGrowth(sampled)
	if sampled.Contended {
		grown = min(atMost, max(grown, e.last.mapped+e.last.tmpfs-e.atSample.mapped-e.atSample.tmpfs))
	}
	return max(0, min(-grown, memory.Segments+memory.TmpfsFiles+memory.OtherShared)) +
		max(0, min(sampled.Kernel-e.last.kernel, memory.Sockets+memory.Kernel))
}

// estimate takes the need that follows from the job's RSS at the latest poll, and the bytes that the job may have
// rewritten without a rise in RSS. It returns how much more the job may need, the part of that which probably belongs
// to the job, and any peak that passed while the latest sample was being taken.
func (e *enclosingTracker) estimate(need, rewritten, segments int64, sampled accounting.Enclosing) (more, likelyOwn, missed int64) {
	if e.sampledSince {
		missed = e.missedPeak(sampled)
		e.resetCandidates()
	}
	kernel := max(0, e.last.kernel-sampled.Kernel)
	grown, atMost := e.sharedGrowth(sampled)
	// A process that merely maps the segments of the latest sample adds nothing to the need.
	traced := max(0, min(e.last.mapped-e.atSample.mapped, e.last.maxMapped-segments)) + max(0, e.last.tmpfs-e.atSample.tmpfs)
	possible, likely := kernel+max(0, min(grown, atMost)), kernel+max(0, min(traced, atMost))
	more = max(possible, likely) + rewritten
	if sampled.Busy { // only a sample can tell which process rewrote those pages
		rewritten = 0
	}
	e.ifQuiet.raise(need, possible+rewritten, e.last)
	e.ifContended.raise(need, likely+rewritten, e.last)
	if sampled.Contended {
		return more, likely + rewritten, missed
	}
	return more, more, missed
}

func (e *enclosingTracker) resetCandidates() {
	e.ifQuiet, e.ifContended = candidate{}, candidate{}
	e.sampledSince = false
}

func (c *candidate) raise(need, more int64, now counters) {
	if more > 0 && need+more > c.need {
		*c = candidate{need + more, now}
	}
}

// missedPeak returns the candidate's need if some of that memory had been freed by the latest poll, and otherwise 0.
func (e *enclosingTracker) missedPeak(enclosing accounting.Enclosing) int64 {
	c, now := e.ifQuiet, e.last
	fall := c.shared - now.shared
	if enclosing.Contended {
		c = e.ifContended
		fall = c.mapped + c.tmpfs - now.mapped - now.tmpfs
	}
	if !enclosing.Busy {
		fall = max(fall, c.private-now.private)
	}
	if max(fall, c.kernel-now.kernel, c.anonymous-now.anonymous) > rssSlack {
		return c.need
	}
	return 0
}

// addSample moves the baseline to a new sample. It returns the peak that the sample came too late to see, or 0.
func (e *enclosingTracker) addSample(enclosing accounting.Enclosing) int64 {
	e.atSample = e.atSampleStart
	e.sampledSince = true
	return e.missedPeak(enclosing)
}
