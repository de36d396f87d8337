package guard

import (
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// askAgain is how long the controller is left alone after it gave no allocation for a job.
	askAgain = time.Minute
	// warningPatience is how long TERM waits for a warning to reach the job's output. Slurm drops it once the job has ended.
	warningPatience = 3 * time.Second
)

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
	allocations, err := slurm.Allocations(number)
	limit := allocations[node].Bytes
	if node == "" { // the highest stops no job that is within its allocation
		for _, allocation := range allocations {
			limit = max(limit, allocation.Bytes)
		}
	}
	if err == nil && limit == 0 {
		err = errors.New("it has no allocation of memory here")
	}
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
