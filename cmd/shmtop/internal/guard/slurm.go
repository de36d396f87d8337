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

// slurmGuard reads the node, and gives each job's reading to that job's own goroutine. Only those goroutines wait for
// the controller, so a slow answer delays neither the readings nor another job.
type slurmGuard struct {
	Guard
	jobs map[string]*slurmJob
	// Urgent requests are about a job that is over its allocation, and do not queue behind routine ones.
	routine, urgent requestSlots
	// sooner receives the pause after which a job wants its next reading.
	sooner chan time.Duration
}

// Slurm enforces the allocation of every Slurm job on this node. It returns only if the node has no Slurm, or if Slurm
// does not put jobs in cgroups.
func (g Guard) Slurm() error {
	if err := CheckPIDs(); err != nil {
		return err
	}
	unusable := make(chan error, 1)
	go g.checkSlurm(unusable)
	g.log("slurm", "guarding every job on this node")
	s := newSlurmGuard(g)
	source := &sampler.Sampler{Collector: &accounting.Collector{}, Scope: accounting.SlurmJobs().Alone(), Interval: g.Interval}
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

// anyHasCrossed reports whether a job that was within its allocation at the last reading now has a cgroup charge above
// it. This check is cheap, and covers the long pauses between the readings of a busy node.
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

// checkSlurm sends an error on unusable if no job can ever be guarded on this node. If the controller is merely down,
// it tries again later.
func (g Guard) checkSlurm(unusable chan<- error) {
	for {
		err := slurm.CheckTracking()
		switch {
		case err == nil:
			g.checkPartitions()
			return
		case errors.Is(err, slurm.ErrNoCgroups), errors.Is(err, exec.ErrNotFound):
			unusable <- err
			return
		}
		g.log("slurm", "Slurm's settings could not be read: "+err.Error())
		time.Sleep(maxRefresh)
	}
}

// distribute starts a goroutine for each new job, ends those of the jobs that have gone, and gives each job its
// reading. It never blocks.
func (s *slurmGuard) distribute(reading sampler.Reading) {
	present := map[string]*slurmJob{}
	for _, job := range reading.Report.Jobs {
		watched := s.jobs[job.ID]
		if watched == nil {
			watched = s.startJob(job)
		}
		present[job.ID] = watched
		select {
		case <-watched.readings: // drop a reading that the job has not taken yet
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
