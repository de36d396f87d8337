package guard

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// askAgain is how long the controller is left alone after it gave no allocation for a job.
	askAgain = time.Minute
	// warningPatience is how long TERM waits for a warning to reach the job's output. Slurm drops it once the job has ended.
	warningPatience = 3 * time.Second
)

// Guard watches running jobs, and logs what it does.
type Guard struct {
	Policy
	Interval time.Duration
	Log      io.Writer
}

func (g Guard) log(job, text string) {
	fmt.Fprintln(g.Log, time.Now().Format(time.DateTime), show.Text(job+": "+text))
}

func (g Guard) sampler(scope accounting.Scope) *sampler.Sampler {
	return &sampler.Sampler{Collector: &accounting.Collector{}, Scope: scope.Alone(), Interval: g.Interval}
}

// One holds a job to a limit until it has no process left, and reports whether it had to be stopped.
func (g Guard) One(scope accounting.Scope, limit int64) (stopped bool, err error) {
	source := g.sampler(scope)
	reading := source.Read()
	if reading.Err != nil {
		return false, reading.Err
	}
	first := reading.Report.Jobs[0]
	if len(first.Processes) == 0 {
		return false, fmt.Errorf("%s has no process to guard", first.ID)
	}
	if first.Need == nil && len(first.Missing) > 0 {
		return false, fmt.Errorf("%s cannot be read (%s): guard it as its owner or as root", first.ID, first.Missing[0].Reason)
	}
	e := &Enforcer{Policy: g.Policy, Limit: limit, Say: func(text string) { g.log(first.ID, text) }}
	e.Say("guarding, with a limit of " + size.Format(limit))
	for ; !ended(reading); reading = source.Read() {
		if reading.Err != nil {
			g.log(first.ID, "a reading failed: "+reading.Err.Error())
		} else {
			e.Observe(reading.Report.Jobs[0])
		}
		time.Sleep(e.Pause(reading.Interval, reading.Cost))
	}
	e.Settle()
	e.Say("ended")
	return e.stopping(), nil
}

func ended(reading sampler.Reading) bool {
	if err := reading.Err; err != nil {
		return errors.Is(err, accounting.ErrNoProcess) || errors.Is(err, accounting.ErrNoJob) || errors.Is(err, accounting.ErrNoCgroup)
	}
	return len(reading.Report.Jobs[0].Processes) == 0
}

// slurmJob is a job that has been seen on this node. Its enforcer is nil until its allocation is known.
type slurmJob struct {
	enforcer *Enforcer
	asked    time.Time
	telling  atomic.Int32 // notices on their way to its owner
	toldAt   time.Time    // when the latest set out
}

// awaitsWarning reports whether a reading would stop the job before its owner has been warned.
func (j *slurmJob) awaitsWarning(job accounting.Job) bool {
	return j.enforcer.over == warnAt && j.enforcer.exceeds(job) && j.telling.Load() > 0 && time.Since(j.toldAt) < warningPatience
}

// Slurm holds every Slurm job on this node to its allocation. It returns only if it cannot begin.
func (g Guard) Slurm() error {
	if err := slurm.CheckTracking(); err != nil {
		return err
	}
	g.log("slurm", "guarding every job on this node")
	source := g.sampler(accounting.SlurmJobs())
	known := map[string]*slurmJob{}
	for {
		reading := source.Read()
		pause := reading.Interval
		if reading.Err != nil {
			g.log("slurm", "a reading failed: "+reading.Err.Error())
			time.Sleep(pause)
			continue
		}
		present := map[string]*slurmJob{}
		for _, job := range reading.Report.Jobs {
			watched := known[job.ID]
			if watched == nil {
				watched = &slurmJob{}
			}
			present[job.ID] = watched
			if watched.enforcer == nil && time.Since(watched.asked) > askAgain {
				// This reading is stale by the time the controller has answered, so another follows soon.
				watched.enforcer, watched.asked = g.enforcerOf(job.ID, watched), time.Now()
				pause = min(pause, g.Interval)
			} else if watched.enforcer != nil {
				if !watched.awaitsWarning(job) {
					watched.enforcer.Observe(job)
				}
				pause = watched.enforcer.Pause(pause, reading.Cost)
			}
		}
		known = present
		time.Sleep(pause)
	}
}

func (g Guard) enforcerOf(id string, job *slurmJob) *Enforcer {
	number, node, _ := strings.Cut(strings.TrimPrefix(id, string(accounting.SlurmJob)+":"), "@")
	limit, err := slurm.Allocation(number, node)
	if err != nil {
		g.log(id, "not guarded: "+err.Error())
		return nil
	}
	g.log(id, "guarding, with an allocation of "+size.Format(limit))
	return &Enforcer{Policy: g.Policy, Limit: limit, Say: func(text string) {
		g.log(id, text)
		if g.DryRun {
			return
		}
		job.telling.Add(1)
		job.toldAt = time.Now()
		go func() { // a slow controller must not hold up the guard
			defer job.telling.Add(-1)
			if err := slurm.Notify(number, "shmtop guard: "+id+": "+text); err != nil {
				g.log(id, "its owner was not told: "+err.Error())
			}
			time.Sleep(alertPause) // the controller passes it on only after it has answered
		}()
	}}
}
