// Package guard stops jobs whose own memory is over a limit.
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
	// alertPause is the time between readings of a job that seems to be over its limit.
	alertPause = 250 * time.Millisecond
	// The readings in a row over the limit at which a job is warned, and stopped.
	warnAt, stopAt = 2, 3
)

// Policy says what is done to a job that is over its limit.
type Policy struct {
	// Grace is the time from TERM to KILL.
	Grace time.Duration
	// DryRun only says what would be done.
	DryRun bool
}

// Breach is the reading at which a job was stopped, or would have been.
type Breach struct {
	Limit  int64  `json:"limit_bytes"`
	Need   int64  `json:"need_bytes"`
	Cause  string `json:"cause"`
	DryRun bool   `json:"dry_run"`
}

// Enforcer holds one job to a limit.
type Enforcer struct {
	Policy
	Limit int64
	// Say gets a sentence, safe for a terminal, for each step that is taken.
	Say func(string)
	// Spare, if set, picks processes that are measured but never signalled.
	Spare func(pid int) bool
	// Breach is set once the job is stopped.
	Breach *Breach

	over    int             // readings over the limit since one proved the job within it
	within  *accounting.Job // that one
	blind   int             // incomplete readings in a row
	victims map[process]bool
	killAt  time.Time
	killed  bool
}

// Observe takes a reading, and acts on it if earlier ones agree.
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
	case job.Attributed != nil && !isBlind(job):
		e.over, e.within = 0, &job
	}
}

// exceeds takes only what is certainly the job's own, and a lower bound of that as proof enough.
func (e *Enforcer) exceeds(job accounting.Job) bool {
	return job.Attributed != nil && *job.Attributed > e.Limit
}

// isBlind reports whether some of the job's own memory may be missing from a reading.
// A cgroup's charge has the processes that cannot be read in it.
func isBlind(job accounting.Job) bool {
	return !job.Complete && (job.Enclosing != nil || job.Cgroup == nil || job.Cgroup.Charged == nil)
}

func (e *Enforcer) noteGaps(job accounting.Job) {
	if len(job.Missing) == 0 || !isBlind(job) {
		e.blind = 0
	} else if e.blind++; e.blind == warnAt { // any process is closed to us for an instant while it starts a program
		e.say("process %d cannot be read (%s), so an overrun may go unseen", job.Missing[0].PID, job.Missing[0].Reason)
	}
}

func (e *Enforcer) act(job accounting.Job) {
	if e.over != warnAt && e.over != stopAt {
		return
	}
	need, why := size.Format(*job.Attributed), cause(job, e.within)
	if isBlind(job) {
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
		e.say("%s; would send TERM to %s, and KILL after %v (dry run)", state, countProcesses(targets), e.Grace)
		return
	}
	e.say("%s; sending TERM to %s", state, countProcesses(targets))
	e.victims, e.killAt = targets, time.Now().Add(e.Grace)
	e.signal(unix.SIGTERM)
}

func (e *Enforcer) targets(job accounting.Job) map[process]bool {
	targets, carriers := map[process]bool{}, outputCarriers(job.Processes)
	for _, p := range job.Processes {
		if !p.SlurmDaemon && p.PID != os.Getpid() && !carriers[p.PID] && (e.Spare == nil || !e.Spare(p.PID)) {
			targets[process{p.PID, p.Started}] = true
		}
	}
	return targets
}

func (e *Enforcer) stopping() bool { return e.victims != nil }

// escalate kills what has outlived the grace period, even if it has left the job meanwhile, as a tree's orphans do.
func (e *Enforcer) escalate() {
	maps.DeleteFunc(e.victims, func(p process, _ bool) bool { return !p.alive() })
	if len(e.victims) > 0 && !time.Now().Before(e.killAt) {
		if !e.killed {
			e.say("sending KILL to %s, still there %v after TERM", countProcesses(e.victims), e.Grace)
		}
		e.signal(unix.SIGKILL)
		e.killed = true
		clear(e.victims) // one that is stuck in the kernel is not waited for
	}
}

func (e *Enforcer) signal(signal unix.Signal) {
	for p := range e.victims {
		if err := p.signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) && !e.killed {
			e.say("cannot signal process %d: %v", p.pid, err)
		}
	}
}

// Pause shortens the usual time until the next reading while one is needed to confirm or finish something.
// Cost is what a reading takes, and at least as much again is left to the job.
func (e *Enforcer) Pause(usual, cost time.Duration) time.Duration {
	if len(e.victims) > 0 || e.over > 0 && e.over < stopAt && e.blind < warnAt {
		return min(usual, max(alertPause, cost))
	}
	return usual
}

// Settle is for when the job can no longer be read. It waits until all that got TERM have ended or been killed.
func (e *Enforcer) Settle() {
	for e.escalate(); len(e.victims) > 0; e.escalate() {
		time.Sleep(alertPause / 10)
	}
}

func (e *Enforcer) say(format string, values ...any) {
	e.Say(show.Text(fmt.Sprintf(format, values...)))
}

func countProcesses(set map[process]bool) string { return show.Count(len(set), "process", "processes") }
