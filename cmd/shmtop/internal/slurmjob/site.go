package slurmjob

import (
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// siteTimeout is how long after the command's start a slow controller can hold up the report.
const siteTimeout = 30 * time.Second

// site holds the Slurm controller's answers: the job's allocations, and the figure by which the site enforces them.
type site struct {
	answered chan struct{}
	deadline time.Time
	// fromEnvironment is the fallback for the allocations that the controller has not supplied.
	fromEnvironment map[string]slurm.Allocation

	mutex       sync.Mutex
	allocations map[string]map[string]slurm.Allocation // by component and node
	enforced    slurm.KillPolicy
}

// querySite queries the controller in the background, so that the command never waits for it.
func querySite(place slurm.Place) *site {
	s := &site{
		answered: make(chan struct{}), deadline: time.Now().Add(siteTimeout),
		fromEnvironment: place.AllocationsFromEnvironment(), allocations: map[string]map[string]slurm.Allocation{},
	}
	go func() {
		defer close(s.answered)
		enforced, _ := slurm.KillsOn() // without an answer, assume the kernel's charge, as most sites use
		s.mutex.Lock()
		s.enforced = enforced
		s.mutex.Unlock()
		for _, c := range place.Components {
			byNode, _ := slurm.Allocations(c.Job) // none if there is no answer
			s.mutex.Lock()
			s.allocations[c.Job] = byNode
			s.mutex.Unlock()
		}
	}()
	return s
}

func (s *site) await() {
	select {
	case <-s.answered:
	case <-time.After(time.Until(s.deadline)):
	}
}

// applyAllocation applies a component's allocation on one node to that node's report.
func (s *site) applyAllocation(r *report.Report, job, node string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	allocation, known := s.allocations[job][node]
	if !known {
		allocation = s.fromEnvironment[node]
	}
	r.ApplyAllocation(allocation, s.enforced)
}
