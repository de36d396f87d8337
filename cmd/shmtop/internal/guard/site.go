package guard

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Site holds the settings that apply only to the guard of all Slurm jobs.
type Site struct {
	// ExemptPartitions names the partitions whose jobs are never warned or stopped.
	ExemptPartitions []string
	Tolerance        Tolerance
	// Stopped, if it is set, counts the jobs that are stopped, or that would be in a dry run.
	Stopped prometheus.Counter
}

// NewStoppedCounter returns a counter for [Site.Stopped].
func NewStoppedCounter(dryRun bool) prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{
		Name:        "shmtop_guard_stopped_jobs_total",
		Help:        "Jobs that the guard has stopped on this node, or would have stopped in a dry run.",
		ConstLabels: prometheus.Labels{"dry_run": strconv.FormatBool(dryRun)},
	})
}

// checkPartitions logs each exempt partition that Slurm does not have, since a misspelled name exempts no job.
func (g Guard) checkPartitions() {
	if len(g.ExemptPartitions) == 0 {
		return
	}
	known, err := slurm.Partitions()
	if err != nil {
		g.log("slurm", "the names of the exempt partitions could not be checked: "+err.Error())
		return
	}
	for _, name := range g.ExemptPartitions {
		if !slices.Contains(known, name) {
			g.log("slurm", "there is no partition "+strconv.Quote(name)+" to exempt; Slurm has "+strings.Join(known, ", "))
		}
	}
}

// maxPercent keeps a limit from overflowing.
const maxPercent = 1000

// Tolerance is how far a job may go over its allocation: a percentage of it, or a size. It is the value of a flag.
type Tolerance struct {
	percent float64
	bytes   int64
}

// limit returns the most that a job with an allocation may need. It is 0, for no limit, if the allocation is.
func (t Tolerance) limit(allocation int64) int64 {
	if allocation == 0 {
		return 0
	}
	return allocation + t.bytes + int64(float64(allocation)*t.percent/100)
}

// Type names the kind of value in the help.
func (t *Tolerance) Type() string { return "amount" }

func (t *Tolerance) String() string {
	switch {
	case t.percent > 0:
		return strconv.FormatFloat(t.percent, 'f', -1, 64) + "%"
	case t.bytes > 0:
		return size.Format(t.bytes)
	}
	return ""
}

// Set parses text such as 10% or 512M. A size under 1 MiB is refused, because a bare number may mean either.
func (t *Tolerance) Set(text string) error {
	if number, isPercent := strings.CutSuffix(text, "%"); isPercent {
		percent, err := strconv.ParseFloat(number, 64)
		if err == nil && percent >= 0 && percent <= maxPercent {
			*t = Tolerance{percent: percent}
			return nil
		}
	}
	bytes, err := size.Parse(text)
	if err != nil || bytes > 0 && bytes < size.MiB || bytes > 1<<50 {
		return errors.New("want a percentage up to 1000%, such as 10%, or a size of 1M or more, such as 512M")
	}
	*t = Tolerance{bytes: bytes}
	return nil
}
