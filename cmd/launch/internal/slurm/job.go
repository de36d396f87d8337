// Package slurm reads the allocation that launch runs in, and makes the steps in which its agents run.
package slurm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/hostlist"
)

// Component is a part of a heterogeneous job, or the whole of an ordinary one.
type Component struct {
	// Nodelist is the component's node list as Slurm wrote it. Hosts is the expanded list, with each node's slots.
	Nodelist string
	Hosts    []hostlist.Host
	// Tasks is the number of tasks that the component requested, or else the number of its slots.
	Tasks int

	group hetGroup
	job   string                            // the component's own job id
	gres  func() (map[string]string, error) // each node's generic resources; runs scontrol at most once
}

// hetGroup is a component's position in a heterogeneous job, in decimal. It is empty in an ordinary job.
type hetGroup string

// getenv returns the component's value of one of Slurm's variables.
func (g hetGroup) getenv(name string) string {
	if g == "" {
		return os.Getenv(name)
	}
	// When srun makes the allocation itself, it sets only the older _PACK_GROUP_ names.
	return cmp.Or(os.Getenv(name+"_HET_GROUP_"+string(g)), os.Getenv(name+"_PACK_GROUP_"+string(g)))
}

func (g hetGroup) job() string { return cmp.Or(g.getenv("SLURM_JOB_ID"), g.getenv("SLURM_JOBID")) }

func (g hetGroup) nodelist() string {
	return cmp.Or(g.getenv("SLURM_JOB_NODELIST"), g.getenv("SLURM_NODELIST"))
}

// NodeName returns Slurm's name for this machine. It is empty on a login node.
func NodeName() string { return os.Getenv("SLURMD_NODENAME") }

// Components returns the components of the job in the environment, or none outside a job.
func Components() ([]*Component, error) {
	var components []*Component
	for _, group := range hetGroups() {
		c, err := readComponent(group)
		if err != nil {
			return nil, err
		}
		components = append(components, c)
	}
	return components, nil
}

func hetGroups() []hetGroup {
	const ordinary hetGroup = ""
	var groups []hetGroup
	for next := hetGroup("0"); next.job() != ""; next = hetGroup(strconv.Itoa(len(groups))) {
		groups = append(groups, next)
	}
	// A job inherits the variables of a heterogeneous job that submitted it, so the groups count only if this job is
	// one of them.
	if slices.ContainsFunc(groups, func(g hetGroup) bool { return g.job() == ordinary.job() }) {
		return groups
	}
	if ordinary.job() == "" || ordinary.nodelist() == "" {
		return nil
	}
	return []hetGroup{ordinary}
}

func readComponent(group hetGroup) (*Component, error) {
	hosts, err := hostlist.Parse(group.nodelist())
	if err != nil {
		return nil, fmt.Errorf("SLURM_JOB_NODELIST of job %s: %w", group.job(), err)
	}
	c := &Component{Nodelist: group.nodelist(), Hosts: hosts, group: group, job: group.job()}
	c.gres = sync.OnceValues(c.queryGRES)
	// Inside a step, SLURM_TASKS_PER_NODE describes the step, which may have fewer nodes than the job. It is then
	// skipped.
	for _, name := range []string{"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"} {
		if group.getenv(name) == "" {
			continue
		}
		counts, err := hostlist.ParseCounts(group.getenv(name))
		if err != nil {
			return nil, fmt.Errorf("%s of job %s: %w", name, c.job, err)
		}
		if len(counts) == len(hosts) {
			for i, count := range counts {
				hosts[i].Slots = count
			}
			break
		}
	}
	c.Tasks, err = strconv.Atoi(group.getenv("SLURM_NTASKS"))
	if err != nil || c.Tasks < 1 {
		c.Tasks = 0
		for _, host := range hosts {
			c.Tasks += max(host.Slots, 1)
		}
	}
	return c, nil
}
