// Package peak turns a job's samples, and the kernel's counters between them, into its peak. It does no I/O.
package peak

import (
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Source says how a peak is known.
type Source string

// The sources.
const (
	None    Source = "none"
	Sampled Source = "sampled"
	Rusage  Source = "rusage"
	VmHWM   Source = "vmhwm"
	Cgroup  Source = "cgroup"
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
	// Foreign is the shared memory that the largest sample held, and that is left out because it was not the job's.
	Foreign  int64    `json:"foreign_bytes"`
	Timeline Timeline `json:"timeline"`
	Samples  int      `json:"samples"`
}

// Poll is the counters that cost little to read, which stand in between samples.
type Poll struct {
	Processes []Process
	// Usage is that of the job's cgroup, or else of the one that encloses it. It is nil if it could not be read.
	Usage *cgroup.Usage
	// Tmpfs is what /dev/shm and the temporary directory hold in memory.
	Tmpfs int64
	// NeighbourShared is the highest shared RSS among the [accounting.Enclosing.Neighbours],
	// and NeighbourAnonymous the sum of their anonymous RSS.
	NeighbourShared, NeighbourAnonymous int64
}

// leastClimb is the growth between two polls that is more than noise.
const leastClimb = 256 * size.KiB

// estimate is a need that the job is thought to have reached.
type estimate struct {
	bytes  int64
	source Source
	exact  bool
	// padded says that it is as likely low as high unless it is exact, and so gets the tolerance on top.
	padded bool
}

func (e *estimate) raise(other estimate) {
	if other.bytes > e.bytes {
		*e = other
	}
}

// Tracker follows one job on one node, in space that does not grow with time. The zero value is ready.
type Tracker struct {
	// SamplesOnDemand says that samples are taken when WantsSample asks, as far as they can be afforded.
	// Without that, a neighbour's shared memory can come and go between them unseen.
	SamplesOnDemand bool

	latest, largest *accounting.Job
	largestRank     int64
	samples         int
	// mappable is the shared memory in the latest sample that the job can map without needing more.
	mappable int64
	// rssSum is the highest sum of RSS, and rssRise how much the latest poll added to it.
	rssSum, rssRise int64
	timeline        Timeline

	// polled is the highest need at a poll, and marked the highest that is thought to lie between two readings.
	polled, marked estimate
	// ifLazy is what those two would be if the job had used MADV_FREE since the latest sample, which only the next can tell.
	// Begun is what they were when the latest sample began.
	ifLazy, begun struct{ polled, marked estimate }
	// level is the need at the latest poll, and more is what only a sample can add to it. Probable is the part of more
	// that is unlikely to be a neighbour's. Rise is the growth of level and probable since the poll before.
	level, more, probable, rise int64

	processes processes
	charge    charge
	unsampled unsampled
}

// BeginSample says that a sample is being taken. Polls may come before it does.
func (t *Tracker) BeginSample() {
	t.begun.polled, t.begun.marked = t.polled, t.marked
	t.charge.begun, t.unsampled.begun, t.processes.forksChanged = t.charge.last, t.unsampled.last, false
}

// AddSample takes a full reading of the job, at some time from its start.
func (t *Tracker) AddSample(age time.Duration, job accounting.Job) {
	t.samples++
	if job.RSSSum != nil {
		t.rssSum = max(t.rssSum, *job.RSSSum)
	}
	if job.Need == nil {
		return
	}
	if t.hasCgroup() && job.Cgroup == nil { // the polls since the last sample had a newcomer's memory in them
		t.polled.exact = t.polled.exact && t.polled.bytes <= t.ifLazy.polled.bytes
	}
	rank := sampleRank(&job, t.latest)
	t.mappable = job.Breakdown.Segments
	if t.latest != nil { // a segment that grew while it was sampled shows in part as other shared memory
		t.mappable += max(0, job.Breakdown.OtherShared-t.latest.Breakdown.OtherShared)
	}
	t.latest, t.more, t.probable, t.charge.sampled = &job, 0, 0, t.charge.begun
	newlyLazy := t.processes.addSample(job)
	if newlyLazy && !t.hasCgroup() {
		t.polled, t.marked = t.ifLazy.polled, t.ifLazy.marked
		t.unsampled.forgetHeights()
	} else { // a sample vouches only for the polls before it began
		t.ifLazy.polled.raise(t.begun.polled)
		t.ifLazy.marked.raise(t.begun.marked)
	}
	if job.Enclosing != nil {
		t.markMissed(t.unsampled.addSample(t.neighbours()))
	}
	// A sample from before the job's first process, or after its last, measures only what the job left behind.
	if len(job.Processes) == 0 && job.Cgroup == nil && *job.Need < accounting.Tolerance(0) {
		return
	}
	t.timeline.add(age, *job.Need)
	if t.largest == nil || rank > t.largestRank {
		t.largest, t.largestRank = &job, rank
	}
}

// sampleRank orders samples by their need. Of two that differ only by noise, it prefers one that is like the sample
// before it. One that is taken while a process exits has the same need, and says wrongly what that is made of.
func sampleRank(job, previous *accounting.Job) int64 {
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

func (t *Tracker) markMissed(need int64) {
	t.marked.raise(estimate{bytes: need, source: Cgroup, padded: true})
}

// neighbours takes those that polls cannot follow for contended, since their shared memory can come and go unseen.
func (t *Tracker) neighbours() accounting.Enclosing {
	neighbours := *t.latest.Enclosing
	neighbours.Contended = neighbours.Contended || neighbours.Busy || t.unsampled.untraced || !t.SamplesOnDemand
	return neighbours
}

// AddPoll takes a reading of the counters. It means something only after a sample.
func (t *Tracker) AddPoll(age time.Duration, poll Poll) {
	if t.latest == nil {
		return
	}
	previous, previousProbable := t.level, t.probable
	private, spike := t.processes.addPoll(poll.Processes, t.latest.Breakdown.Segments)
	level := estimate{bytes: t.processes.rest + private, source: VmHWM, exact: t.latest.Exact, padded: true}
	ceiling := cgroup.Unlimited
	switch {
	case poll.Usage != nil && t.hasCgroup():
		level.bytes, level.source = needOf(*poll.Usage, t.latest), Cgroup
		ceiling = t.addOwnCharge(*poll.Usage, level.bytes)
	case poll.Usage != nil && t.latest.Enclosing != nil:
		level = t.addEnclosingCharge(poll, level)
	}
	t.level = level.bytes
	t.rise = t.level + t.probable - previous - previousProbable
	t.processes.noteLevel(poll.Processes, t.level)
	if level.source == Cgroup { // whose peak shows what these two guess at
		spike.atExit, spike.recent = 0, 0
	}
	t.marked.raise(estimate{bytes: min(spike.above(previous, t.level), ceiling), source: VmHWM, padded: true})

	var rssSum int64
	for _, p := range poll.Processes {
		rssSum += p.RSS
	}
	t.rssRise = rssSum - t.rssSum
	t.rssSum = max(t.rssSum, rssSum)
	if len(poll.Processes) > 0 {
		t.polled.raise(level)
		t.timeline.add(age, t.level)
	}
}

// addOwnCharge returns the most that the job can have needed since the last poll.
func (t *Tracker) addOwnCharge(usage cgroup.Usage, need int64) (ceiling int64) {
	mark, ceiling := t.charge.addOwn(usage, need)
	t.marked.raise(estimate{bytes: mark, source: Cgroup})
	if usage.Version == cgroup.V1 {
		t.more = t.charge.kernelGrowth()
	}
	return ceiling
}

// addEnclosingCharge takes the need that the latest sample and the processes' RSS give, and corrects it by the counters.
func (t *Tracker) addEnclosingCharge(poll Poll, level estimate) estimate {
	t.charge.last = poll.Usage
	// RSS does not show pages being given up, written again or copied on write. The unreclaimable charge does.
	byCounters := t.processes.rest + t.unsampled.follow(poll, t.latest)
	freed := t.unsampled.freed(*t.latest.Breakdown, t.neighbours())
	level.bytes -= freed
	byCounters -= freed
	rewritten := max(0, min(byCounters-level.bytes, t.processes.rewritable))
	more, probable, missed := t.unsampled.estimate(level.bytes, rewritten, t.mappable, t.neighbours())
	t.markMissed(missed)
	t.more, t.probable = more, probable
	if poll.Usage.Version != cgroup.V2 {
		t.more += t.charge.kernelGrowth()
	}

	bounded := estimate{bytes: min(level.bytes+t.processes.lazyGrowth, byCounters), source: VmHWM, padded: true}
	t.ifLazy.polled.raise(bounded)
	if bounded.bytes > level.bytes {
		t.polled.raise(bounded)
	}
	// A sample of forked processes that were growing may have divided their pages wrongly.
	level.exact = level.exact && (t.latest.Enclosing.Busy || level.bytes <= byCounters+accounting.Tolerance(byCounters)/2)
	return level
}

func (t *Tracker) hasCgroup() bool {
	return t.latest != nil && t.latest.Cgroup != nil && t.latest.Cgroup.Charged != nil
}

// AddExit takes the highest maximum RSS among the job's processes that have ended, as wait4 gives it.
// It comes after the last poll.
func (t *Tracker) AddExit(maxRSS int64) {
	var segments int64
	if t.largest != nil {
		segments = t.largest.Breakdown.Segments
	}
	mark, confirmed := t.processes.addExit(maxRSS, segments)
	if t.hasCgroup() && t.charge.last != nil && t.charge.last.Peak != nil {
		mark = min(mark, t.charge.ceiling)
	}
	t.marked.raise(estimate{bytes: mark, source: Rusage, padded: true})
	for _, e := range []*estimate{&t.polled, &t.marked} {
		if confirmed && e.source == VmHWM {
			e.source = Rusage
		}
	}
}

// Level returns the need at the latest poll.
func (t *Tracker) Level() int64 { return t.level }

// IsClimbing reports whether the job is growing near its peak so far, or its sum of RSS is. The next poll should then come soon.
func (t *Tracker) IsClimbing() bool {
	highest := t.polled.bytes
	return t.rssRise > leastClimb || t.rise > leastClimb && t.level+t.more+2*t.rise > highest-accounting.Tolerance(highest)
}

// WantsSample reports whether the job may be at a height that no sample has seen. While only its private memory
// grows, polls are enough, and the sample waits for the top.
func (t *Tracker) WantsSample() bool {
	var sampled int64
	if t.largest != nil {
		sampled = *t.largest.Need
	}
	least := accounting.Tolerance(sampled) / 4
	return t.level+t.more > sampled+least && (t.more > least || t.rise <= leastClimb)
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
		p.Sampled, p.Breakdown, p.Processes, p.Foreign = job.Need, job.Breakdown, len(job.Processes), leftOut(job)
	}
	// A sample says what the memory is made of, so a coarser figure replaces it only if it is clearly higher.
	if t.polled.bytes > best.bytes+accounting.Tolerance(best.bytes)/4 {
		best = t.polled
	}
	if t.marked.bytes > best.bytes+accounting.Tolerance(best.bytes)/2 {
		best = t.marked
	}
	if best.source == "" {
		return p
	}
	if !best.exact && best.padded {
		best.bytes += accounting.Tolerance(best.bytes)
	}
	p.Bytes, p.Source, p.Exact = &best.bytes, best.source, best.exact
	return p
}

func leftOut(job *accounting.Job) int64 {
	var held int64
	for _, segment := range job.Segments {
		held += segment.Resident
	}
	return max(0, held-job.Breakdown.Segments-job.Breakdown.TmpfsFiles-job.Breakdown.OtherShared)
}
