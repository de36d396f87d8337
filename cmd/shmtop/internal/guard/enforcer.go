package guard

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// DefaultGrace is the usual time from TERM to KILL.
	DefaultGrace = 10 * time.Second
	// alertInterval is the time between readings of a job that appears to be over its limit.
	alertInterval = 250 * time.Millisecond
	// A job is warned after warnAt consecutive readings over its limit, and stopped after stopAt.
	warnAt, stopAt = 2, 3
)

// Policy says what is done to a job that is over its limit.
type Policy struct {
	// Grace is the time from TERM to KILL.
	Grace time.Duration
	// DryRun reports what would be done, and sends no signal.
	DryRun bool
}

// Breach is the reading at which a job was stopped, or would have been.
type Breach struct {
	Limit  int64  `json:"limit_bytes"`
	Need   int64  `json:"need_bytes"`
	Cause  string `json:"cause"`
	DryRun bool   `json:"dry_run"`
}

// Enforcer enforces a limit on one job: it warns, then sends SIGTERM, and after the grace period sends SIGKILL. It is
// not safe for concurrent use.
type Enforcer struct {
	Policy
	Limit int64
	// Say receives a message, safe for a terminal, for each step. It is called before the step's signal is sent.
	Say func(string)
	// Exempt, if it is set, selects processes that are measured but never signalled.
	Exempt func(pid int) bool
	// Breach is set once the job is stopped.
	Breach *Breach

	over       int              // readings over the limit since the last one that proved the job to be within it
	within     *accounting.Job  // that last reading within the limit
	incomplete int              // consecutive incomplete readings
	victims    map[process]bool // the processes that are being stopped; nil until SIGTERM is sent
	killAt     time.Time        // the end of the grace period
	killed     bool             // whether SIGKILL has been sent
}

// Observe takes a reading of the job, and warns or signals if enough readings have been over the limit.
func (e *Enforcer) Observe(job accounting.Job) {
	if e.stopping() {
		maps.Copy(e.victims, e.targets(job))
		e.escalate()
		return
	}
	e.noteGaps(job)
	switch {
	case e.exceeds(job):
		e.over++
		e.act(job)
	case job.Attributed != nil && !isIncomplete(job):
		e.over = 0
		e.within = &job
	}
}

// exceeds reports whether the job is over its limit. Only memory that is certainly the job's own counts, and a lower
// bound that is over the limit is proof enough.
func (e *Enforcer) exceeds(job accounting.Job) bool {
	return job.Attributed != nil && *job.Attributed > e.Limit
}

// isIncomplete reports whether some of the job's own memory may be missing from a reading. That is not so if the job
// has its own cgroup, whose charge includes the processes that cannot be read.
func isIncomplete(job accounting.Job) bool {
	return !job.Complete && (job.Enclosing != nil || job.Cgroup == nil || job.Cgroup.Charged == nil)
}

// noteGaps warns about a process that stays unreadable. One incomplete reading means nothing, because every process is
// unreadable for an instant during exec.
func (e *Enforcer) noteGaps(job accounting.Job) {
	if len(job.Missing) == 0 || !isIncomplete(job) {
		e.incomplete = 0
		return
	}
	e.incomplete++
	if e.incomplete == warnAt {
		e.say("process %d cannot be read (%s), so an overrun may go unseen", job.Missing[0].PID, job.Missing[0].Reason)
	}
}

// act warns or sends SIGTERM, if the number of readings over the limit calls for either.
func (e *Enforcer) act(job accounting.Job) {
	if e.over != warnAt && e.over != stopAt {
		return
	}
	need, why := size.Format(*job.Attributed), cause(job, e.within)
	if isIncomplete(job) {
		need = "at least " + need
	}
	state := fmt.Sprintf("needs %s, over its limit of %s", need, size.Format(e.Limit))
	if e.over == warnAt {
		e.say("warning: %s: %s", state, why)
		return
	}
	e.Breach = &Breach{Limit: e.Limit, Need: *job.Attributed, Cause: why, DryRun: e.DryRun}
	targets := e.targets(job)
	if e.DryRun {
		e.say("%s; would send TERM to %s, and KILL after %v (dry run)", state, show.Processes(len(targets)), e.Grace)
		return
	}
	e.say("%s; sending TERM to %s", state, show.Processes(len(targets)))
	e.victims = targets
	e.killAt = time.Now().Add(e.Grace)
	e.signal(unix.SIGTERM)
}

// targets returns the job's processes that may be signalled.
func (e *Enforcer) targets(job accounting.Job) map[process]bool {
	targets, piped := map[process]bool{}, outputReaders(job.Processes)
	for _, p := range job.Processes {
		if !p.SlurmDaemon && p.PID != os.Getpid() && !piped[p.PID] && (e.Exempt == nil || !e.Exempt(p.PID)) {
			targets[process{p.PID, p.Started}] = true
		}
	}
	return targets
}

func (e *Enforcer) stopping() bool { return e.victims != nil }

// escalate sends SIGKILL to the victims that have outlived the grace period. That includes a victim that has left the
// job meanwhile, as an orphan leaves a process tree.
func (e *Enforcer) escalate() {
	maps.DeleteFunc(e.victims, func(p process, _ bool) bool { return !p.alive() })
	if len(e.victims) > 0 && !time.Now().Before(e.killAt) {
		if !e.killed {
			e.say("sending KILL to %s, still there %v after TERM", show.Processes(len(e.victims)), e.Grace)
		}
		e.signal(unix.SIGKILL)
		e.killed = true
		clear(e.victims) // do not wait for a process that is stuck in the kernel
	}
}

func (e *Enforcer) signal(signal unix.Signal) {
	for p := range e.victims {
		if err := p.signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) && !e.killed {
			e.say("cannot signal process %d: %v", p.pid, err)
		}
	}
}

// Pause returns the time until the next reading. It is shorter than usual while a reading is needed to confirm an
// overrun or to finish stopping the job. It is never shortened below cost, the CPU time of one reading.
func (e *Enforcer) Pause(usual, cost time.Duration) time.Duration {
	if len(e.victims) > 0 || e.over > 0 && e.over < stopAt && e.incomplete < warnAt {
		return min(usual, max(alertInterval, cost))
	}
	return usual
}

// Settle waits until every process that got SIGTERM has ended or been killed. The caller calls it when there will be no
// more readings.
func (e *Enforcer) Settle() {
	e.escalate()
	for len(e.victims) > 0 {
		time.Sleep(alertInterval / 10)
		e.escalate()
	}
}

func (e *Enforcer) say(format string, values ...any) {
	e.Say(show.Text(fmt.Sprintf(format, values...)))
}
