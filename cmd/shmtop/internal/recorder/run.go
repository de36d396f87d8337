package recorder

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// minSeen is how long a run must have been measured for its record to be complete.
	minSeen = time.Second
	// maxUnseen is the longest time without a recorder that leaves no gap, if the kernel's peak shows no spike in it.
	maxUnseen = 10 * time.Second
	// maxGaps and maxLeftovers bound a record's lists, which can grow with every step.
	maxGaps, maxLeftovers = 8, 4096
)

// run is one run of a job on one node. It does no I/O.
type run struct {
	job  record.Job
	node string
	// start is when the run was first seen, and seen when its last ended cgroup was.
	start, seen time.Time
	// live is the run's cgroup, or nil between steps and after the end.
	live *jobCgroup
	// previous is the identity of the last ended cgroup.
	previous identity
	// interrupted says that an earlier recorder saved the run as running, and that no cgroup has continued it yet.
	interrupted bool

	// described says that the controller has answered.
	described bool
	state     record.State

	// The next fields are what the ended cgroups, and earlier recorders, have measured.
	peak      *peak.Peak
	earlier   int64
	sawTask   bool
	oom       *oom.Event
	grown     []record.Growth
	leftovers []record.Leftover
	// idle says that the run had no cgroup just before the live one. knownKills is how many of the live one's kills are in oom.
	idle       bool
	knownKills int64

	// urgent says that the run has changed in a way that must be saved now. The other fields describe the latest save.
	urgent                bool
	savedAt               time.Time
	savedPeak, savedKills int64
}

func newRun(c *jobCgroup) *run {
	// Until the controller says otherwise, the site is assumed to hide its jobs.
	job := record.Job{Number: c.number, ID: c.number, UID: max(c.uid, 0), User: c.user, Private: true}
	return &run{job: job, node: c.node, start: c.opened}
}

// resume returns the run of a record that an earlier recorder left unfinished.
func resume(saved *record.Record) *run {
	r := &run{
		job: saved.Job, node: saved.Node, start: saved.Start, seen: saved.Updated, interrupted: true,
		described: saved.Job.Cluster != "", peak: &saved.Report.Peak, oom: saved.Report.OOM,
		grown: saved.Growth, leftovers: saved.Leftovers, earlier: orZero(saved.Report.Earlier),
	}
	if saved.State != nil {
		r.state = *saved.State
	}
	return r
}

// isContinuedBy reports whether a new cgroup with the run's job number and node belongs to the run. Otherwise the job has been
// requeued, or its number reused. Asking the controller at every step would cost it too much, so the cgroups decide.
func (r *run) isContinuedBy(c *jobCgroup) bool {
	old := r.previous
	conflict := func(a, b int) bool { return a != unknown && b != unknown && a != b }
	switch {
	case r.live != nil:
		return false
	case r.interrupted: // a job may have been requeued meanwhile, so only the same cgroup continues the run
		return !c.began.IsZero() && c.began.Before(r.seen)
	case old.wholeRun, c.wholeRun, conflict(old.uid, c.uid), conflict(old.restarts, c.restarts):
		return false
	}
	return c.lastStep == unknown || c.lastStep > old.lastStep // the steps of a run are numbered in order
}

// attach makes c the run's live cgroup, and notes what may have been missed before c was found.
func (r *run) attach(c *jobCgroup) {
	r.live, c.run = c, r
	r.idle, r.knownKills = !r.interrupted, 0
	from, knownPeak := c.began, int64(0)
	if r.interrupted {
		from, knownPeak, r.knownKills = r.seen, r.state.CgroupPeak, min(r.state.CgroupKills, c.killsAtOpen)
	}
	r.interrupted, r.urgent = false, true
	spiked := c.first.Peak != nil && *c.first.Peak > knownPeak+noise
	if spiked {
		c.tracker.AddEarlierSpike(c.first)
	}
	if !c.late {
		return
	}
	if spiked { // cache that came after the spike hides it, so the suggestion allows for more
		r.earlier = max(r.earlier, peak.Earlier(c.first))
		if c.first.Version == cgroup.V1 { // v1 counts a huge page's fault as a small one's, so only its peak is a bound
			r.earlier = max(r.earlier, *c.first.Peak)
		}
	}
	if unseen := c.opened.Sub(from); !from.IsZero() && unseen > maxUnseen {
		r.addGap(fmt.Sprintf("no recorder measured the job for up to %v", unseen.Round(time.Second)), c.first.Peak == nil)
	}
}

// addGap notes what was not measured. A large gap may hide any amount of memory.
func (r *run) addGap(gap string, large bool) {
	if len(r.state.Gaps) < maxGaps && !slices.Contains(r.state.Gaps, gap) {
		r.state.Gaps = append(r.state.Gaps, gap)
	}
	r.state.LargeGap = r.state.LargeGap || large
}

// abandon ends an interrupted run whose cgroup has gone.
func (r *run) abandon() {
	r.addGap("the recorder or the node stopped before the job ended", true)
	r.interrupted, r.urgent = false, true
	r.previous.wholeRun = true
}

// endCgroup adds the figures of the live cgroup, which has been removed, to the run's own.
func (r *run) endCgroup() {
	c := r.live
	r.peak, r.oom, r.grown = new(r.peakSoFar()), r.oomSoFar(), r.grownSoFar()
	// The kernel's peak is lost with the cgroup, so growth after the last reading is unknown.
	highest := orZero(r.peak.Bytes)
	if c.tracker.IsGrowing() && c.tracker.PolledNeed()+c.rise > highest+report.Margin(highest) && r.oom == nil {
		r.addGap("the job ended while it was growing fast", true)
	}
	if c.killedUnseen && highest < c.limit-accounting.Tolerance(c.limit) {
		r.addGap("the job's last growth before the OOM kill was not seen", true)
	}
	if c.sampleFailure != nil {
		r.addGap("a sample failed: "+c.sampleFailure.Error(), false)
	}
	r.leftovers = slices.Concat(c.left, r.leftovers)
	slices.SortStableFunc(r.leftovers, func(a, b record.Leftover) int { return cmp.Compare(b.Bytes, a.Bytes) })
	r.leftovers = r.leftovers[:min(len(r.leftovers), maxLeftovers)]
	r.sawTask = r.sawTask || c.sawTask
	r.noteOwner()
	r.previous, r.seen = c.identity, c.seen
	r.live, r.urgent = nil, true
}

// noteOwner takes the owner from the live cgroup, for a job that the controller has not described.
func (r *run) noteOwner() {
	if c := r.live; c != nil && c.uid != unknown && r.job.Submitted.IsZero() && r.job.User == "" {
		r.job.UID, r.job.User = c.uid, c.user
	}
}

func (r *run) peakSoFar() peak.Peak {
	switch {
	case r.live == nil:
		return *r.peak
	case r.peak == nil:
		return r.live.peak()
	}
	return r.peak.Then(r.live.peak(), max(0, r.live.opened.Sub(r.start)), r.idle)
}

func (r *run) oomSoFar() *oom.Event {
	c := r.live
	if c == nil || c.kills <= r.knownKills {
		return r.oom
	}
	event := &oom.Event{Kills: c.kills - r.knownKills, Peak: c.peakAtKill}
	if r.oom != nil {
		event.Kills += r.oom.Kills
		if r.oom.Peak == nil || event.Peak != nil && *r.oom.Peak > *event.Peak {
			event.Peak = r.oom.Peak
		}
	}
	if c.limit != cgroup.Unlimited {
		event.Limit = new(c.limit)
	}
	return event
}

func (r *run) grownSoFar() []record.Growth {
	if r.grown == nil && r.live != nil {
		return r.live.grown
	}
	return r.grown
}

// describe takes the controller's answer. details is nil if the controller does not know the job.
func (r *run) describe(site slurm.Site, details *slurm.Details) {
	r.described, r.urgent = true, true
	r.job.Cluster, r.job.Private, r.state.KillsOn = site.Cluster, site.Private, site.KillsOn
	r.noteOwner()
	// A job of another user has the number by now.
	if details == nil || r.job.User != "" && details.UID != unknown && details.UID != r.job.UID && r.live == nil {
		return
	}
	job := &r.job
	job.ID, job.Name, job.Account, job.Partition = details.ID, details.Name, details.Account, details.Partition
	if details.UID != unknown {
		job.UID, job.User = details.UID, details.User
	}
	// Slurm dates a job anew when it requeues it, and the controller then describes the next run.
	if details.Restarts > 0 && (details.Submitted.After(r.start) && r.live == nil || len(details.Allocations) == 0) {
		job.Restarts = details.Restarts - 1
		return
	}
	job.Submitted, job.Restarts, job.Nodes = details.Submitted, details.Restarts, details.Nodes
	allocation, found := details.Allocations[r.node]
	if !found && len(details.Allocations) == 1 { // the node's name in Slurm could not be read, and its host name stands in
		allocation = details.Allocations[details.Nodes]
		job.Nodes = r.node
	}
	r.state.Bytes, r.state.CPUs, r.state.PerCPU = allocation.Bytes, allocation.CPUs, allocation.PerCPU
}

// record returns the run as it stands. The record shares no memory that the run changes later.
func (r *run) record(host string) *record.Record {
	r.noteOwner()
	saved := &record.Record{
		Version: record.Version, Job: r.job, Node: r.node, Start: r.start, Updated: r.seen, Running: r.live != nil,
		Growth: r.grownSoFar(), Leftovers: r.leftovers,
	}
	if c := r.live; c != nil {
		saved.Updated, saved.State = c.seen, new(r.state)
		saved.State.CgroupPeak, saved.State.CgroupKills = orZero(c.polled.Peak), c.kills
	}
	seen := max(0, saved.Updated.Sub(r.start))
	result := report.New(host, r.peakSoFar(), r.earlier, seen)
	result.ApplyAllocation(slurm.Allocation{Bytes: r.state.Bytes, CPUs: r.state.CPUs, PerCPU: r.state.PerCPU}, r.state.KillsOn)
	result.OOM = r.oomSoFar()
	for _, gap := range r.state.Gaps {
		if r.state.LargeGap {
			result.AddLargeGap(gap)
		} else {
			result.AddGap(gap)
		}
	}
	if result.Earlier != nil {
		result.AddGap("the job may have needed up to " + size.Format(*result.Earlier) + " while no recorder measured it")
	}
	if !saved.Running && seen < minSeen {
		tooShort := fmt.Sprintf("the job was seen for only %v, too little to measure it well", seen.Round(10*time.Millisecond))
		if r.sawTask {
			result.AddGap(tooShort)
		} else {
			result.AddLargeGap(tooShort)
		}
	}
	if saved.Running || result.OOM != nil {
		result.MarkRunning()
	}
	saved.Report = result
	return saved
}

func orZero(figure *int64) int64 {
	if figure == nil {
		return 0
	}
	return *figure
}
