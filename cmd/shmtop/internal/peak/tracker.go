// Package peak turns a job's samples, and the kernel's counters between them, into its peak. It does no I/O.
package peak

import (
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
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
}

// estimate is a need that the job is thought to have reached.
type estimate struct {
	bytes  int64
	source Source
	exact  bool
}

func (e *estimate) raise(other estimate) {
	if other.bytes > e.bytes {
		*e = other
	}
}

// Tracker follows one job on one node, in space that does not grow with time. The zero value is ready.
type Tracker struct {
	latest, largest *accounting.Job
	samples         int
	rssSum          int64
	timeline        Timeline

	// polled is the highest need at a poll, and marked the highest that a high-water mark shows between two.
	polled, marked estimate
	// ifLazy is what those two would be if the job had used MADV_FREE since the latest sample, which only the next can tell.
	ifLazy struct{ polled, marked estimate }
	// level is the need at the latest poll.
	level     int64
	processes processes
	charge    charge
	// unsampled is what the job may need by the latest poll, and rising says that this is more than at the one before.
	unsampled int64
	rising    bool
	// growth is that of the latest poll. Skipped has the highest at which a sample was wanted and not taken,
	// and skippedLevel the highest need then.
	growth, skipped undivided
	skippedLevel    int64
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
	t.latest, t.unsampled = &job, 0
	if newlyLazy := t.processes.addSample(job); newlyLazy && !t.hasCgroup() {
		t.polled, t.marked = t.ifLazy.polled, t.ifLazy.marked
	}
	t.markSkipped(job)
	t.ifLazy.polled, t.ifLazy.marked = t.polled, t.marked
	t.charge.sampled = t.charge.last
	// A sample from before the job's first process, or after its last, measures only what the job left behind.
	if len(job.Processes) == 0 && job.Cgroup == nil && *job.Need < accounting.Tolerance(0) {
		return
	}
	t.timeline.add(age, *job.Need)
	if t.largest == nil || *job.Need > *t.largest.Need {
		t.largest = &job
	}
}

// AddPoll takes a reading of the counters. It means something only after a sample.
func (t *Tracker) AddPoll(age time.Duration, poll Poll) {
	if t.latest == nil {
		return
	}
	memory, previous := *t.latest.Breakdown, t.level
	private, spike := t.processes.addPoll(poll.Processes, memory.Segments)
	level := estimate{t.processes.rest + private, VmHWM, t.latest.Exact}
	ceiling, growth, rewritten := cgroup.Unlimited, undivided{}, int64(0)
	if poll.Usage != nil && t.hasCgroup() {
		level.bytes, level.source = needOf(*poll.Usage, t.latest), Cgroup
		var mark int64
		mark, ceiling = t.charge.addOwn(*poll.Usage, level.bytes)
		t.marked.raise(estimate{bytes: mark, source: Cgroup})
		if poll.Usage.Version == cgroup.V1 {
			growth.kernel = t.charge.kernelGrowth()
		}
	} else if poll.Usage != nil {
		growth = t.charge.addEnclosing(*poll.Usage, t.latest.Enclosing)
		// Pages that are given up stay in RSS, but leave the enclosing cgroup's unreclaimable charge.
		bounded := min(level.bytes+t.processes.lazyGrowth, *t.latest.Need+t.charge.unreclaimableGrowth())
		t.ifLazy.polled.raise(estimate{bytes: bounded, source: VmHWM})
		if bounded > level.bytes {
			t.polled.raise(estimate{bytes: bounded, source: VmHWM})
		}
		rewritten = max(0, min(t.processes.rewritable, *t.latest.Need+t.charge.unreclaimableGrowth()-level.bytes))
	}
	t.level = level.bytes
	t.processes.noteLevel(poll.Processes, t.level)
	if mark := spike.above(previous, t.level); mark > 0 {
		t.marked.raise(estimate{bytes: min(mark, ceiling), source: VmHWM})
	}

	var rssSum int64
	for _, p := range poll.Processes {
		rssSum += p.RSS
	}
	t.rssSum = max(t.rssSum, rssSum)
	if len(poll.Processes) > 0 {
		t.polled.raise(level)
		t.timeline.add(age, t.level)
	}
	t.growth = growth
	unsampled := t.level + growth.shared + growth.kernel + rewritten
	t.unsampled, t.rising = unsampled, unsampled > t.unsampled+accounting.Tolerance(0)/64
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
	t.marked.raise(estimate{bytes: mark, source: Rusage})
	for _, e := range []*estimate{&t.polled, &t.marked} {
		if confirmed && e.source == VmHWM {
			e.source = Rusage
		}
	}
}

// Level returns the need at the latest poll.
func (t *Tracker) Level() int64 { return t.level }

// WantsSample reports whether the job may be at a height that no sample has seen, and whether it is still rising.
func (t *Tracker) WantsSample() (wants, rising bool) {
	var sampled int64
	if t.largest != nil {
		sampled = *t.largest.Need
	}
	return t.unsampled > sampled+accounting.Tolerance(sampled)/4, t.rising
}

// SkipSample says that the sample that is wanted cannot be afforded.
func (t *Tracker) SkipSample() {
	t.skipped = undivided{max(t.skipped.shared, t.growth.shared), max(t.skipped.kernel, t.growth.kernel)}
	t.skippedLevel = max(t.skippedLevel, t.level)
}

// markSkipped takes growth that came and went without a sample for the job's, unless it is likely to be another's.
func (t *Tracker) markSkipped(job accounting.Job) {
	var gone int64
	if job.Enclosing != nil && !job.Enclosing.Contended && t.skipped.shared > t.growth.shared+lag {
		gone += t.skipped.shared
	}
	// Elsewhere the kernel's memory has reclaimable slab in it, or the whole node's.
	if t.charge.last != nil && t.charge.last.Version == cgroup.V2 && t.skipped.kernel > t.growth.kernel+lag {
		gone += t.skipped.kernel
	}
	if gone > 0 {
		t.marked.raise(estimate{bytes: t.skippedLevel + gone, source: Cgroup})
	}
	t.skipped, t.skippedLevel = undivided{}, 0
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
		best = estimate{*job.Need, Sampled, job.Exact}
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
	if !best.exact && best.source != Cgroup {
		best.bytes += accounting.Tolerance(best.bytes) / 2 // an estimate must err high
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
