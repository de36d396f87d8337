package guard

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// maxRequests is how many requests of each kind, routine and urgent, may wait for the controller at once.
const maxRequests = 4

// slurmGuard reads the node, and hands each job's reading to a goroutine of that job's own.
// Only those goroutines wait for the controller, so no answer delays the readings or another job.
type slurmGuard struct {
	Guard
	jobs map[string]*slurmJob
	// Urgent requests are about a job that is over its allocation, and do not queue behind routine ones.
	routine, urgent requestSlots
	// sooner takes the pause after which a job wants its next reading.
	sooner chan time.Duration
}

// Slurm holds every Slurm job on this node to its allocation. It returns only if this node has no Slurm,
// or one whose jobs cannot be found.
func (g Guard) Slurm() error {
	if err := CheckPIDs(); err != nil {
		return err
	}
	unusable := make(chan error, 1)
	go g.checkSlurm(unusable)
	g.log("slurm", "guarding every job on this node")
	s, source := newSlurmGuard(g), g.sampler(accounting.SlurmJobs())
	hierarchy := new(cgroup.Hierarchy)
	for {
		reading := source.Read()
		if reading.Err != nil {
			g.log("slurm", "a reading failed: "+reading.Err.Error())
		} else {
			s.distribute(reading)
		}
		next := time.Now().Add(reading.Interval)
		for time.Now().Before(next) {
			select {
			case err := <-unusable:
				return err
			case pause := <-s.sooner:
				next = time.Now().Add(min(pause, time.Until(next)))
			case <-time.After(min(time.Until(next), g.Interval)):
				if reading.Err == nil && s.anyHasCrossed(hierarchy, reading.Report.Jobs) {
					next = time.Now()
				}
			}
		}
	}
}

// anyHasCrossed reports whether the charge of a job that was within its allocation at the last reading is now over it.
// Readings of a full node can be far apart, and this costs next to nothing.
func (s *slurmGuard) anyHasCrossed(hierarchy *cgroup.Hierarchy, jobs []accounting.Job) bool {
	return slices.ContainsFunc(jobs, func(job accounting.Job) bool {
		limit := s.jobs[job.ID].limit.Load()
		if limit == 0 || job.Cgroup == nil || job.Attributed == nil || *job.Attributed > limit {
			return false
		}
		group, err := hierarchy.Group(job.Cgroup.Path)
		if err != nil {
			return false
		}
		usage, err := group.Usage()
		return err == nil && usage.Unreclaimable()-usage.Kernel > limit
	})
}

func newSlurmGuard(g Guard) *slurmGuard {
	return &slurmGuard{
		Guard: g, sooner: make(chan time.Duration, 1),
		routine: make(requestSlots, maxRequests), urgent: make(requestSlots, maxRequests),
	}
}

// checkSlurm sends the reason why no job could ever be guarded, if there is one. A controller that is down is none.
func (g Guard) checkSlurm(unusable chan<- error) {
	for {
		err := slurm.CheckTracking()
		switch {
		case err == nil:
			return
		case errors.Is(err, slurm.ErrNoCgroups), errors.Is(err, exec.ErrNotFound):
			unusable <- err
			return
		}
		g.log("slurm", "Slurm's settings could not be read: "+err.Error())
		time.Sleep(maxRefresh)
	}
}

// distribute starts and ends the jobs' goroutines, and gives each its reading. It never waits.
func (s *slurmGuard) distribute(reading sampler.Reading) {
	present := map[string]*slurmJob{}
	for _, job := range reading.Report.Jobs {
		watched := s.jobs[job.ID]
		if watched == nil {
			watched = s.startJob(job)
		}
		present[job.ID] = watched
		select {
		case <-watched.readings: // a reading that still waits is out of date
		default:
		}
		watched.readings <- jobReading{job, reading.Interval, reading.Cost}
	}
	for id, watched := range s.jobs {
		if present[id] == nil {
			watched.end()
		}
	}
	s.jobs = present
}

// requestSlots is a semaphore that bounds the requests in flight.
type requestSlots chan struct{}

// do makes a request once a slot is free, unless ctx ends first.
func (slots requestSlots) do(ctx context.Context, request func()) {
	select {
	case slots <- struct{}{}:
		request()
		<-slots
	case <-ctx.Done():
	}
}
