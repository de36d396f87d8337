package slurmjob

import (
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// siteTimeout is how long after the command's start a slow controller can hold up the report.
const siteTimeout = 30 * time.Second

// site is what the controller has said about a job and about how it is held to its allocation.
type site struct {
	answered chan struct{}
	deadline time.Time
	// fromEnvironment stands in for the allocations that the controller has not given.
	fromEnvironment map[string]slurm.Allocation

	mutex       sync.Mutex
	allocations map[string]map[string]slurm.Allocation // by component and node
	enforced    slurm.Figure
}

// askSite asks in the background, so that the command never waits for the controller.
func askSite(place slurm.Place) *site {
	s := &site{
		answered: make(chan struct{}), deadline: time.Now().Add(siteTimeout),
		fromEnvironment: place.AllocationsFromEnvironment(), allocations: map[string]map[string]slurm.Allocation{},
	}
	go func() {
		defer close(s.answered)
		enforced, _ := slurm.KillsOn() // the kernel's charge, as at most sites, if there is no answer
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

// fit puts the report on one node of a component in the terms of its allocation there.
func (s *site) fit(r *report.Report, job, node string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	allocation, known := s.allocations[job][node]
	if !known {
		allocation = s.fromEnvironment[node]
	}
	r.FitTo(allocation, s.enforced)
}
