package recorder

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// identifyTimeout is how long a cgroup waits for a sample that shows one of its tasks. loadTimeout is how long cgroups wait
	// for the unfinished records. A record that comes later is saved as ended, and readers merge it with its successor.
	identifyTimeout, loadTimeout = 10 * time.Second, 10 * time.Second
	// maxIdleRuns is how many runs without a cgroup are remembered, in case they start another step.
	maxIdleRuns = 1024

	saveCheckInterval = 250 * time.Millisecond
	// A higher peak is saved after minSavePause, or after savePausePerJob for each job on the node.
	minSavePause, savePausePerJob = time.Second, 300 * time.Millisecond
	// describeTimeout is how long a run's first save waits for the controller's answer, which decides the record's path.
	describeTimeout = 3 * time.Second
)

// runs holds the runs that may still change.
type runs struct {
	// active have a cgroup, or are interrupted, or have changes to save. idle are the others that may start another step, oldest
	// first.
	active, idle []*run
	// unjoined are the cgroups that ended before they were given to a run, oldest first.
	unjoined []*jobCgroup
}

// latest returns the last run with a job number on a node, or nil.
func (all *runs) latest(number, node string) (latest *run) {
	for _, list := range [][]*run{all.idle, all.active} {
		for _, r := range list {
			if r.job.Number == number && r.node == node && (latest == nil || r.start.After(latest.start)) {
				latest = r
			}
		}
	}
	return latest
}

// activate moves a run to the active ones.
func (all *runs) activate(r *run) {
	if !slices.Contains(all.active, r) {
		all.idle = slices.DeleteFunc(all.idle, func(other *run) bool { return other == r })
		all.active = append(all.active, r)
	}
}

func (all *runs) describe(a answer) {
	a.run.describe(a.site, a.details)
	all.activate(a.run)
}

// retire takes the runs that have ended and are saved out of the active ones.
func (all *runs) retire() {
	all.active = slices.DeleteFunc(all.active, func(r *run) bool {
		done := r.live == nil && !r.interrupted && !r.urgent
		if done && !r.previous.wholeRun {
			all.idle = append(all.idle, r)
		}
		return done
	})
	all.idle = slices.Delete(all.idle, 0, max(0, len(all.idle)-maxIdleRuns))
}

// joinReady gives cgroups to their runs, once enough is known of them or if force is set.
func (r *Recorder) joinReady(now time.Time, force bool) {
	if !force && !r.loaded && now.Sub(r.began) < loadTimeout {
		return
	}
	for _, c := range r.runs.unjoined {
		r.join(c)
	}
	r.runs.unjoined = nil
	waiting := false
	for _, c := range r.cgroups {
		if c.run != nil {
			continue
		}
		if force || c.sawTask || now.Sub(c.opened) > identifyTimeout {
			r.join(c)
		} else {
			waiting = waiting || c.late
		}
	}
	for _, run := range r.runs.active {
		if run.interrupted && !waiting && !force {
			run.abandon()
		}
	}
}

// join gives a cgroup to the run that it continues, or else to a new run.
func (r *Recorder) join(c *jobCgroup) {
	if c.number == "" {
		if c.ended {
			r.log("the job in %s ended before its number could be read, so it has no record", c.poller.Path)
		}
		return
	}
	shortHost, _, _ := strings.Cut(r.host, ".")
	c.node = cmp.Or(c.node, r.node, shortHost)
	run := r.runs.latest(c.number, c.node)
	isNew := run == nil || !run.isContinuedBy(c)
	if isNew {
		run = newRun(c)
	}
	if isNew || run.interrupted && !run.described {
		r.controller.ask(question{run: run, number: c.number})
	}
	run.attach(c)
	if c.ended {
		r.endInRun(c)
	}
	r.runs.activate(run)
}

// endInRun gives an ended cgroup's figures to its run. The step may have removed what earlier steps had left.
func (r *Recorder) endInRun(c *jobCgroup) {
	c.run.leftovers = r.leftovers.Existing(c.run.leftovers)
	c.run.endCgroup()
}

// saveDue hands the runs that are due, or all if force is set, to the saver.
func (r *Recorder) saveDue(now time.Time, force bool) {
	growthPause := max(minSavePause, savePausePerJob*time.Duration(len(r.cgroups)))
	for _, run := range r.runs.active {
		if run.interrupted || !force && !run.isDue(now, growthPause) {
			continue
		}
		saved := run.record(r.host)
		run.urgent, run.savedAt, run.savedPeak = false, now, orZero(saved.Report.Bytes)
		if run.live != nil {
			run.savedKills = run.live.kills
		}
		if r.saver != nil {
			r.saver.add(saved, now)
		}
	}
	r.runs.retire()
}

// isDue reports whether a run should be saved. growthPause is how long a higher peak may wait.
func (r *run) isDue(now time.Time, growthPause time.Duration) bool {
	waited := now.Sub(r.savedAt)
	switch {
	case !r.described && now.Sub(r.start) < describeTimeout:
		return false
	case r.urgent, r.live != nil && r.live.kills > r.savedKills:
		return waited >= minSavePause
	case r.live == nil || waited < growthPause:
		return false
	case waited > record.RefreshInterval-time.Minute:
		return true
	}
	return orZero(r.live.peak().Bytes) > r.savedPeak+max(r.savedPeak/100, size.MiB)
}
