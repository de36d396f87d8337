package recorder

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
)

const (
	// Even when the budget is spent, a cgroup gets eagerSamples until one shows a task, and as many again if the job needs them.
	eagerSamples = 8
	// The time between two samples of a job is at least minSamplePause, and grows with their number up to maxSamplePause.
	minSamplePause, maxSamplePause = 50 * time.Millisecond, 5 * time.Second
	// refreshPause is the time between the samples of a job that does not change.
	refreshPause = 10 * time.Minute
	// A sample waits for ever on a process that holds its memory lock on a hung file system. After stalledAfter, the samples of
	// the other jobs go on without it.
	stalledAfter = 2 * time.Second
)

// sampleQueue lets one sample be taken at a time.
type sampleQueue struct {
	budget budget
	// current is the cgroup that is being sampled, or nil. collector is nil while a sample uses it.
	current   *jobCgroup
	collector *accounting.Collector
}

// sample is a reading of one job, and what else its processes show.
type sample struct {
	job      *accounting.Job // nil if the cgroup had no process
	err      error
	cost     time.Duration
	restarts int
	node     string
}

// sampleUrgency returns how overdue a sample is. It is due from 1 on.
func (c *jobCgroup) sampleUrgency(now time.Time, cgroupsOnly bool) float64 {
	pause := refreshPause
	changed := !cgroupsOnly && (c.tracker.WantsSample() || differs(c.polled.Shared, c.sharedAtSample))
	if changed || !c.sawTask && (c.samples < eagerSamples || differs(c.charged, c.chargedAtSample)) {
		pause = min(minSamplePause<<min(c.samples/2, 10), maxSamplePause)
	}
	return float64(now.Sub(c.sampledAt)) / float64(pause)
}

// sampleNext starts the most urgent sample, if one is due and none is under way.
func (r *Recorder) sampleNext(ctx context.Context, now time.Time) {
	q := &r.samples
	if q.current != nil && now.Sub(q.current.sampledAt) < stalledAfter || ctx.Err() != nil {
		return
	}
	q.budget.refill(now)
	var next *jobCgroup
	highest := 1.0
	for _, c := range r.cgroups {
		if c.sampling || q.budget.left <= 0 && c.samples >= eagerSamples {
			continue
		}
		if urgency := c.sampleUrgency(now, r.options.CgroupsOnly); urgency >= highest {
			next, highest = c, urgency
		}
	}
	if next == nil {
		return
	}
	next.tracker.BeginSample()
	next.sampling, next.sampledAt = true, now
	next.sharedAtSample, next.chargedAtSample = next.polled.Shared, next.charged
	next.samples++
	source := sampler.Sampler{
		Collector: cmp.Or(q.collector, &accounting.Collector{ProcRoot: r.options.ProcRoot, CgroupRoot: r.options.CgroupRoot}),
		Scope:     accounting.SlurmJobIn(next.poller.Path),
	}
	if r.options.CgroupsOnly {
		source.Scope = source.Scope.CgroupsOnly()
	}
	q.current, q.collector = next, nil
	wantsRestarts, wantsNode := next.restarts == unknown, next.node == "" && r.node == ""
	go func() {
		taken := takeSample(source, wantsRestarts, wantsNode)
		r.post(ctx, func() {
			q.collector = source.Collector
			r.finishSample(next, taken)
			r.sampleNext(ctx, time.Now())
		})
	}()
}

func takeSample(source sampler.Sampler, wantsRestarts, wantsNode bool) sample {
	reading := source.Read()
	s := sample{err: reading.Err, cost: reading.Cost, restarts: unknown}
	if reading.Err != nil || len(reading.Report.Jobs) == 0 {
		return s
	}
	s.job = &reading.Report.Jobs[0]
	var daemons []int
	for _, p := range s.job.Processes {
		if p.SlurmDaemon {
			daemons = append(daemons, p.PID)
		} else if wantsRestarts && s.restarts == unknown {
			s.restarts = slurm.RestartsOf(p.PID)
		}
	}
	if wantsNode && slices.ContainsFunc(s.job.Processes, isTask) { // its slurmstepd is listening by then
		s.node = slurm.LocalNode(numberOf(s.job), daemons)
	}
	return s
}

// isTask reports whether a process runs the job's own work. A task has the name of slurmstepd until it calls exec.
func isTask(p accounting.Process) bool { return !p.SlurmDaemon && p.Name != "slurmstepd" }

// numberOf returns a Slurm job's number, or "" if only its SLUID is known.
func numberOf(job *accounting.Job) string {
	number, _, _ := strings.Cut(strings.TrimPrefix(job.ID, string(accounting.SlurmJob)+":"), "@")
	if strings.HasPrefix(number, "s") {
		return ""
	}
	return number
}

func (r *Recorder) finishSample(c *jobCgroup, s sample) {
	if r.samples.current == c {
		r.samples.current = nil
	}
	// The cost is that of the whole process, and a stalled sample would be billed for all that went on meanwhile.
	r.samples.budget.spend(min(s.cost, stalledAfter))
	c.sampling, c.sampleFailure = false, s.err
	r.node = cmp.Or(r.node, s.node)
	// The path of a cgroup that has ended may already be another's.
	if s.job == nil || c.ended {
		return
	}
	c.identify(s)
	c.leftovers.AddSample(*s.job)
	if s.job.Cgroup != nil && s.job.Cgroup.Charged != nil {
		c.tracker.AddSample(c.sampledAt.Sub(c.opened), forTracker(*s.job))
	}
}

// forTracker drops the command lines from a sample, because the tracker keeps two samples of every job.
func forTracker(job accounting.Job) accounting.Job {
	job.Command = ""
	for i := range job.Processes {
		job.Processes[i].Command = ""
	}
	return job
}

func (c *jobCgroup) identify(s sample) {
	c.number = cmp.Or(c.number, numberOf(s.job))
	c.restarts = max(c.restarts, s.restarts)
	var oldest time.Time
	for _, p := range s.job.Processes {
		if !c.sawTask && isTask(p) {
			c.sawTask, c.samples = true, 0
		}
		if started := procfile.StartTime(p.Started); oldest.IsZero() || started.Before(oldest) {
			oldest = started
		}
	}
	if c.began.IsZero() {
		c.began = oldest
	}
	if s.job.UID != 0 && (c.uid == unknown || c.uid == s.job.UID) {
		c.uid, c.user = s.job.UID, s.job.User
	}
	c.noteSteps()
}
