package peak

import (
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Source says which kind of reading a peak came from.
type Source string

// The sources of a peak.
const (
	None    Source = "none"    // the command ended before any reading
	Sampled Source = "sampled" // the largest sample
	Rusage  Source = "rusage"  // the maximum RSS of a process that has ended
	VmHWM   Source = "vmhwm"   // the polled RSS of the processes, or the high-water mark of one of them
	Cgroup  Source = "cgroup"  // the cgroup's polled counters, or its peak
)

// Peak is the most that a job needed on one node. Sizes are in bytes, and what could not be measured is nil.
type Peak struct {
	Bytes  *int64 `json:"peak_bytes"`
	Source Source `json:"peak_source"`
	// Exact says that Bytes is within [accounting.Tolerance] of the kernel's figure. Otherwise it errs high.
	Exact bool `json:"exact"`
	// Sampled is the need of the largest sample, which Breakdown and Processes describe.
	Sampled   *int64                `json:"sampled_peak_bytes"`
	Breakdown *accounting.Breakdown `json:"peak_breakdown"`
	Processes int                   `json:"peak_processes"`
	RSSSum    *int64                `json:"peak_rss_sum_bytes"`
	// Foreign is the shared memory in the largest sample that the job did not create. The peak leaves it out.
	Foreign  int64    `json:"foreign_bytes"`
	Timeline Timeline `json:"timeline"`
	Samples  int      `json:"samples"`
}

// Poll is one reading of the counters that are cheap enough to read between samples.
type Poll struct {
	Processes []Process
	// Usage is that of the job's own cgroup, or else of the enclosing cgroup. It is nil if it could not be read.
	Usage *cgroup.Usage
	// Tmpfs is the number of bytes that /dev/shm and the temporary directory hold in memory.
	Tmpfs int64
	// OthersMapped is the highest shared RSS among the other processes in the enclosing cgroup, and OthersAnonymous is
	// the sum of their anonymous RSS.
	OthersMapped, OthersAnonymous int64
}

// minGrowth is the smallest growth between two polls that is not treated as noise.
const minGrowth = 256 * size.KiB

// estimate is a need that the job is thought to have reached.
type estimate struct {
	bytes  int64
	source Source
	exact  bool
	// needsTolerance says that an inexact estimate is as likely to be low as high, so that Peak must add the tolerance to it.
	needsTolerance bool
}

// raise replaces e with other if other is higher.
func (e *estimate) raise(other estimate) {
	if other.bytes > e.bytes {
		*e = other
	}
}

// maxima are the two highest estimates that do not come from a sample.
type maxima struct {
	polled estimate // the highest need at a poll
	spike  estimate // the highest need that is inferred to lie between two readings
}

// Tracker follows one job on one node, in space that does not grow with time. The zero value is ready to use.
// A Tracker is not safe for concurrent use.
type Tracker struct {
	// SamplesOnDemand says that the caller takes a sample when WantsSample asks for one, if it can afford to. Otherwise
	// the shared memory of other processes can come and go between two samples without being noticed.
	SamplesOnDemand bool

	// inCgroup says that the job is a cgroup, whose counters are valid even while none of its processes is known.
	inCgroup bool
	// latest is the baseline for polls, and largest is the sample with the highest sampleScore.
	latest, largest *accounting.Job
	largestScore    int64
	samples         int
	// mappable is the shared memory in the latest sample. A process that maps it gains RSS, but the job needs no more.
	mappable int64
	// rssSum is the highest sum of RSS so far, and rssRise is how much the latest poll added to that maximum.
	rssSum, rssRise int64
	timeline        Timeline

	// highest holds the maxima so far, and atSampleStart what they were when the latest sample began.
	highest, atSampleStart maxima
	// highestIfMadvFree is what highest would be if the job had used MADV_FREE since the latest sample. Pages that are freed in that
	// way stay in the RSS, so polls overstate the need, and only the next sample can tell.
	highestIfMadvFree maxima

	// polledNeed is the estimated need at the latest poll.
	polledNeed int64
	// unconfirmed is further growth that the counters show, but that only a sample can attribute to the job.
	unconfirmed int64
	// likelyOwn is the part of unconfirmed that is unlikely to belong to another process.
	likelyOwn int64
	// rise is how much polledNeed plus likelyOwn grew at the latest poll.
	rise int64

	processes processTracker
	cgroup    cgroupTracker
	enclosing enclosingTracker
}

// BeginInCgroup lets polls count before the first sample, for a job that has a cgroup to itself. usage is the first
// reading of that cgroup.
func (t *Tracker) BeginInCgroup(usage cgroup.Usage) {
	t.inCgroup = true
	// On v1 only a sample can tell how much of the kernel's memory is needed.
	t.latest = &accounting.Job{
		Need: new(int64(0)), Breakdown: &accounting.Breakdown{}, Cgroup: &accounting.Cgroup{Charged: &usage.Charged},
		Exact: usage.Version == cgroup.V2,
	}
	t.AddPoll(0, Poll{Usage: &usage}) // from the next poll on, the cgroup's peak bounds the processes' high-water marks
}

// AddEarlierSpike takes the first reading of the job's cgroup, whose peak shows a spike that nobody has measured. The
// cache is assumed to have been as large then as it is in that reading.
func (t *Tracker) AddEarlierSpike(first cgroup.Usage) {
	t.highest.spike.raise(estimate{bytes: *first.Peak - cacheOf(first), source: Cgroup})
}

// BeginSample notes that the caller has started a sample. More polls may arrive before the sample does.
func (t *Tracker) BeginSample() {
	t.atSampleStart = t.highest
	t.cgroup.atSampleStart = t.cgroup.last
	t.enclosing.atSampleStart = t.enclosing.last
	t.processes.forksChanged = false
}

// AddSample takes a full reading of the job, which was made at the given time after the job's start.
func (t *Tracker) AddSample(age time.Duration, job accounting.Job) {
	t.samples++
	if job.RSSSum != nil {
		t.rssSum = max(t.rssSum, *job.RSSSum)
	}
	if job.Need == nil {
		return
	}
	// Another process has entered the job's cgroup, so the polls since the last sample may have counted its memory.
	if t.hasOwnCgroup() && job.Cgroup == nil {
		t.highest.polled.exact = t.highest.polled.exact && t.highest.polled.bytes <= t.highestIfMadvFree.polled.bytes
	}
	score := sampleScore(&job, t.latest)
	t.mappable = job.Breakdown.Segments
	// A segment that grew during the scan shows in part as other shared memory.
	if t.latest != nil {
		t.mappable += max(0, job.Breakdown.OtherShared-t.latest.Breakdown.OtherShared)
	}
	t.latest = &job
	t.unconfirmed, t.likelyOwn = 0, 0
	t.cgroup.atSample = t.cgroup.atSampleStart
	newlyLazy := t.processes.addSample(job)
	if newlyLazy && !t.hasOwnCgroup() {
		t.highest = t.highestIfMadvFree
		t.enclosing.resetCandidates()
	} else {
		// The sample shows no new use of MADV_FREE, which confirms the polls that were taken before the sample began.
		t.highestIfMadvFree.polled.raise(t.atSampleStart.polled)
		t.highestIfMadvFree.spike.raise(t.atSampleStart.spike)
	}
	if job.Enclosing != nil {
		t.recordMissedSpike(t.enclosing.addSample(t.enclosingState()))
	}
	// A sample from before the job's first process, or after its last, measures only what the job left behind.
	if len(job.Processes) == 0 && job.Cgroup == nil && *job.Need < accounting.Tolerance(0) {
		return
	}
	t.timeline.add(age, *job.Need)
	if t.largest == nil || score > t.largestScore {
		t.largest, t.largestScore = &job, score
	}
}

// sampleScore orders samples by their need, with a small bonus for a sample that resembles the previous one. A sample
// that is taken while a process exits has the right need but a wrong breakdown, so a steady sample should win a near
// tie.
func sampleScore(job, previous *accounting.Job) int64 {
	noise := accounting.Tolerance(*job.Need) / 4
	if previous == nil {
		return *job.Need
	}
	for _, change := range []int64{*job.Need - *previous.Need, job.Breakdown.Segments - previous.Breakdown.Segments} {
		if max(change, -change) >= noise {
			return *job.Need
		}
	}
	return *job.Need + noise
}

// recordMissedSpike records a need that the enclosing cgroup's counters showed and that no sample confirmed.
func (t *Tracker) recordMissedSpike(need int64) {
	t.highest.spike.raise(estimate{bytes: need, source: Cgroup, needsTolerance: true})
}

// enclosingState returns the latest sample's view of the enclosing cgroup. It sets Contended whenever polls cannot
// follow the other processes there, because their shared memory can then come and go unnoticed.
func (t *Tracker) enclosingState() accounting.Enclosing {
	enclosing := *t.latest.Enclosing
	enclosing.Contended = enclosing.Contended || enclosing.Busy || t.enclosing.othersFreedShared || !t.SamplesOnDemand
	return enclosing
}

// AddPoll takes a reading of the counters. Polls before the first sample are ignored, since they have no baseline.
func (t *Tracker) AddPoll(age time.Duration, poll Poll) {
	if t.latest == nil {
		return
	}
	previous, previousLikelyOwn := t.polledNeed, t.likelyOwn
	// Estimate the need from the processes' RSS, and then replace or correct it with the cgroup's counters.
	private, spike := t.processes.addPoll(poll.Processes, t.latest.Breakdown.Segments)
	need := estimate{bytes: t.processes.nonPrivate + private, source: VmHWM, exact: t.latest.Exact, needsTolerance: true}
	ceiling := cgroup.Unlimited
	switch {
	case poll.Usage != nil && t.hasOwnCgroup():
		need.bytes, need.source = needOf(*poll.Usage, t.latest), Cgroup
		ceiling = t.addOwnCgroup(*poll.Usage, need.bytes)
	case poll.Usage != nil && t.latest.Enclosing != nil:
		need = t.addEnclosingCgroup(poll, need)
	}
	t.polledNeed = need.bytes
	t.rise = t.polledNeed + t.likelyOwn - previous - previousLikelyOwn
	t.processes.noteLargest(poll.Processes, t.polledNeed)
	// The cgroup's peak shows the spikes that the estimates from RSS only guess at.
	if need.source == Cgroup {
		spike.atExit, spike.recent = 0, 0
	}
	t.highest.spike.raise(estimate{bytes: min(spike.need(previous, t.polledNeed), ceiling), source: VmHWM, needsTolerance: true})

	// The sum of RSS is tracked too, because some sites kill on it.
	var rssSum int64
	for _, p := range poll.Processes {
		rssSum += p.RSS
	}
	t.rssRise = rssSum - t.rssSum
	t.rssSum = max(t.rssSum, rssSum)
	if len(poll.Processes) > 0 || t.inCgroup {
		t.highest.polled.raise(need)
		t.timeline.add(age, t.polledNeed)
	}
}

// addOwnCgroup takes the counters of the job's own cgroup, and returns the most that the job can have needed since the
// last poll.
func (t *Tracker) addOwnCgroup(usage cgroup.Usage, need int64) (ceiling int64) {
	mark, ceiling := t.cgroup.addOwn(usage, need)
	t.highest.spike.raise(estimate{bytes: mark, source: Cgroup})
	if usage.Version == cgroup.V1 {
		t.unconfirmed = t.cgroup.kernelGrowth()
	}
	return ceiling
}

// addEnclosingCgroup takes the need that follows from the latest sample and the processes' RSS, and returns it
// corrected by the counters of the enclosing cgroup.
func (t *Tracker) addEnclosingCgroup(poll Poll, need estimate) estimate {
	t.cgroup.last = poll.Usage
	// RSS does not change when pages are freed with MADV_FREE, written again or copied on write, but the unreclaimable
	// charge does.
	byCounters := t.processes.nonPrivate + t.enclosing.addPoll(poll, t.latest)
	freed := t.enclosing.freed(*t.latest.Breakdown, t.enclosingState())
	need.bytes -= freed
	byCounters -= freed
	rewritten := max(0, min(byCounters-need.bytes, t.processes.rewritable))
	unconfirmed, likelyOwn, missed := t.enclosing.estimate(need.bytes, rewritten, t.mappable, t.enclosingState())
	t.recordMissedSpike(missed)
	t.unconfirmed, t.likelyOwn = unconfirmed, likelyOwn
	if poll.Usage.Version != cgroup.V2 {
		t.unconfirmed += t.cgroup.kernelGrowth()
	}

	bounded := estimate{bytes: min(need.bytes+t.processes.lazyGrowth, byCounters), source: VmHWM, needsTolerance: true}
	t.highestIfMadvFree.polled.raise(bounded)
	if bounded.bytes > need.bytes {
		t.highest.polled.raise(bounded)
	}
	// A sample of forked processes that were growing may have divided their pages wrongly.
	need.exact = need.exact && (t.latest.Enclosing.Busy || need.bytes <= byCounters+accounting.Tolerance(byCounters)/2)
	return need
}

// hasOwnCgroup reports whether the job had a cgroup to itself at the latest sample.
func (t *Tracker) hasOwnCgroup() bool {
	return t.latest != nil && t.latest.Cgroup != nil && t.latest.Cgroup.Charged != nil
}

// AddExit takes the highest maximum RSS that wait4 reported for the job's processes. Call it after the last poll.
func (t *Tracker) AddExit(maxRSS int64) {
	var segments int64
	if t.largest != nil {
		segments = t.largest.Breakdown.Segments
	}
	mark, confirmed := t.processes.addExit(maxRSS, segments)
	if t.hasOwnCgroup() && t.cgroup.last != nil && t.cgroup.last.Peak != nil {
		mark = min(mark, t.cgroup.ceiling)
	}
	t.highest.spike.raise(estimate{bytes: mark, source: Rusage, needsTolerance: true})
	for _, e := range []*estimate{&t.highest.polled, &t.highest.spike} {
		if confirmed && e.source == VmHWM {
			e.source = Rusage
		}
	}
}

// PolledNeed returns the estimated need at the latest poll.
func (t *Tracker) PolledNeed() int64 { return t.polledNeed }

// IsGrowing reports whether the job is growing near its peak so far, or whether its sum of RSS has just reached a new
// maximum. The caller should then poll again soon.
func (t *Tracker) IsGrowing() bool {
	highest := t.highest.polled.bytes
	return t.rssRise > minGrowth || t.rise > minGrowth && t.polledNeed+t.unconfirmed+2*t.rise > highest-accounting.Tolerance(highest)
}

// WantsSample reports whether the job may now need more than any sample has shown. While only private memory is
// growing, polls measure the job well enough, so the sample is put off until the growth stops.
func (t *Tracker) WantsSample() bool {
	var sampled int64
	if t.largest != nil {
		sampled = *t.largest.Need
	}
	least := accounting.Tolerance(sampled) / 4
	return t.polledNeed+t.unconfirmed > sampled+least && (t.unconfirmed > least || t.rise <= minGrowth)
}

// Peak returns the peak so far.
func (t *Tracker) Peak() Peak {
	p := Peak{Source: None, Samples: t.samples, Timeline: t.timeline}
	p.Timeline.Need = slices.Clone(p.Timeline.Need)
	if t.rssSum > 0 {
		p.RSSSum = new(t.rssSum)
	}
	var best estimate
	if job := t.largest; job != nil {
		best = estimate{*job.Need, Sampled, job.Exact, true}
		p.Sampled, p.Breakdown, p.Processes, p.Foreign = job.Need, job.Breakdown, len(job.Processes), foreignBytes(job)
	}
	// A sample says what the memory is made of, so a coarser figure replaces it only if it is clearly higher.
	if t.highest.polled.bytes > best.bytes+accounting.Tolerance(best.bytes)/4 || t.inCgroup && t.largest == nil {
		best = t.highest.polled
	}
	if t.highest.spike.bytes > best.bytes+accounting.Tolerance(best.bytes)/2 {
		best = t.highest.spike
	}
	if best.source == "" {
		return p
	}
	if !best.exact && best.needsTolerance {
		best.bytes += accounting.Tolerance(best.bytes)
	}
	p.Bytes, p.Source, p.Exact = &best.bytes, best.source, best.exact
	return p
}

// Then returns the peak of a run that was measured in two parts. The later part began at the given age of the run. If
// idle is set, the run needed nothing between the parts.
func (p Peak) Then(later Peak, age time.Duration, idle bool) Peak {
	whole := p
	if p.Bytes == nil || later.Bytes != nil && *later.Bytes > *p.Bytes {
		whole = later
	}
	if whole.Breakdown == nil {
		sampled := p
		if p.Breakdown == nil {
			sampled = later
		}
		whole.Sampled, whole.Breakdown, whole.Processes = sampled.Sampled, sampled.Breakdown, sampled.Processes
	}
	whole.RSSSum = p.RSSSum
	if p.RSSSum == nil || later.RSSSum != nil && *later.RSSSum > *p.RSSSum {
		whole.RSSSum = later.RSSSum
	}
	whole.Samples = p.Samples + later.Samples
	whole.Timeline = p.Timeline.then(later.Timeline, age, idle)
	return whole
}

// foreignBytes returns the shared memory that the job holds but that is not part of its need.
func foreignBytes(job *accounting.Job) int64 {
	var held int64
	for _, segment := range job.Segments {
		held += segment.Resident
	}
	return max(0, held-job.Breakdown.Segments-job.Breakdown.TmpfsFiles-job.Breakdown.OtherShared)
}
