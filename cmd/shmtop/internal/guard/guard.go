// Package guard stops jobs whose own memory is over a limit.
//
// An [Enforcer] decides, from one job's readings, when to warn and when to send signals. [Guard.One] runs an enforcer
// for one job, [Guard.Slurm] runs one for every Slurm job on the node, and shmtop run --limit runs its own.
package guard

import (
	"fmt"
	"io"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Guard watches running jobs, and logs what it does.
type Guard struct {
	Policy
	Site
	Interval time.Duration
	Log      io.Writer
}

func (g Guard) log(job, text string) {
	fmt.Fprintln(g.Log, time.Now().Format(time.DateTime), show.Text(job+": "+text))
}

// One enforces a limit on one job until the job has no process left, and reports whether the job had to be stopped.
func (g Guard) One(scope accounting.Scope, limit int64) (stopped bool, err error) {
	if err := CheckPIDs(); err != nil {
		return false, err
	}
	// Without a cgroup, the other processes have to be scanned too, to tell which job a segment belongs to.
	source := &sampler.Sampler{Collector: &accounting.Collector{}, Scope: scope.WithGrowth(), Interval: g.Interval}
	began, reading := time.Now(), source.Read()
	if reading.Err != nil {
		return false, reading.Err
	}
	first := reading.Report.Jobs[0]
	if first.Cgroup != nil && first.Kind != accounting.LaunchJob && first.Kind != accounting.TreeJob {
		source.Scope = scope.Alone()
	}
	if len(first.Processes) == 0 {
		return false, fmt.Errorf("%s has no process to guard", first.ID)
	}
	if first.Attributed == nil && len(first.Missing) > 0 {
		return false, fmt.Errorf("%s cannot be read (%s): guard it as its owner or as root", first.ID, first.Missing[0].Reason)
	}
	e := &Enforcer{Policy: g.Policy, Limit: limit, Say: func(text string) { g.log(first.ID, text) }}
	e.Say("guarding, with a limit of " + size.Format(limit))
	var tracker peak.Tracker
	for !ended(reading) {
		if reading.Err != nil {
			g.log(first.ID, "a reading failed: "+reading.Err.Error())
		} else {
			tracker.AddSample(time.Since(began), reading.Report.Jobs[0])
			e.Observe(reading.Report.Jobs[0])
		}
		time.Sleep(e.Pause(reading.Interval, reading.Cost))
		reading = source.Read()
	}
	e.Settle()
	highest := tracker.Peak()
	figure := show.Figure(highest.Bytes, true)
	if !highest.Exact {
		figure = "about " + figure
	}
	e.Say("ended, with a peak need of " + figure)
	return e.stopping(), nil
}

func ended(reading sampler.Reading) bool {
	return reading.JobGone() || reading.Err == nil && len(reading.Report.Jobs[0].Processes) == 0
}
