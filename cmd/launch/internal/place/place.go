// Package place decides which ranks run on which host, and how each host is reached. It asks no name server.
package place

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/hostlist"
)

// MaxRanks is the size of the largest job.
const MaxRanks = 16384

// Route is how an agent is started on a host.
type Route string

// The routes.
const (
	Local Route = "local"
	SSH   Route = "ssh"
	Srun  Route = "srun"
)

// Node is a host with its consecutive ranks.
type Node struct {
	Host         string
	Route        Route
	First, Count int
	Component    *slurm.Component // the part of the Slurm job that has the host, if the route is Srun
}

// Range returns the node's ranks as "2" or "2-3".
func (n Node) Range() string {
	if n.Count == 1 {
		return fmt.Sprint(n.First)
	}
	return fmt.Sprint(n.First, "-", n.First+n.Count-1)
}

// Ranks names the node's ranks in a sentence.
func (n Node) Ranks() string {
	if n.Count == 1 {
		return "rank " + n.Range()
	}
	return "ranks " + n.Range()
}

// Plan is the nodes of a job, in the order of their ranks. None is empty, and at most one is Local.
type Plan []Node

// Size returns the number of ranks.
func (p Plan) Size() int { return p[len(p)-1].First + p[len(p)-1].Count }

// IsLocal reports whether the whole job runs on this machine.
func (p Plan) IsLocal() bool { return len(p) == 1 && p[0].Route == Local }

// Request is what the user has asked for. Zero means not stated.
type Request struct {
	Ranks, RanksPerNode int
	Hosts, Hostfile     string
	OnlyHere            bool // take no hosts from a scheduler
	OnlySSH             bool // even in a Slurm allocation
}

// Make makes a plan, from the request and from the scheduler's variables in the environment.
func Make(r Request) (Plan, error) {
	var job []*slurm.Component
	var err error
	if !r.OnlyHere {
		if job, err = slurm.Components(); err != nil {
			return nil, err
		}
	}
	hosts, tasks, err := r.hosts(job)
	if err != nil {
		return nil, err
	}
	ranks := cmp.Or(r.Ranks, tasks)
	if len(hosts) == 0 {
		if ranks == 0 && r.RanksPerNode == 0 {
			return nil, errors.New("give the number of ranks with -n, before the program")
		}
		hosts = []routedHost{{Host: hostlist.Host{Name: "localhost"}, route: Local}}
	}
	plan, err := deal(hosts, ranks, r.RanksPerNode)
	if len(plan) == 1 && plan[0].Route == Srun && plan[0].Host == slurm.NodeName() {
		plan[0].Route, plan[0].Component = Local, nil // the batch script already has all of this node's share
	}
	return plan, err
}

// hosts returns the hosts to use, if any, and the number of ranks that goes with them, if it is not one a slot.
func (r Request) hosts(job []*slurm.Component) (hosts []routedHost, tasks int, err error) {
	listed, err := r.listedHosts(len(job) > 0)
	if err != nil {
		return nil, 0, err
	}
	if listed == nil {
		for _, component := range job {
			listed = append(listed, component.Hosts...)
			if r.RanksPerNode == 0 {
				tasks += component.Tasks
			}
		}
		if !r.OnlySSH || listed == nil {
			return allocatedHosts(job), tasks, nil
		}
	}
	if r.OnlySSH {
		job = nil
	}
	hosts, err = route(listed, job)
	return hosts, tasks, err
}

// listedHosts returns the hosts that the user or a scheduler other than Slurm names, if any.
func (r Request) listedHosts(inSlurm bool) ([]hostlist.Host, error) {
	switch {
	case r.Hosts != "":
		hosts, err := hostlist.Parse(r.Hosts)
		if err != nil {
			return nil, fmt.Errorf("--hosts: %w", err)
		}
		return hosts, nil
	case r.Hostfile != "":
		return hostlist.ReadFile(r.Hostfile)
	case r.OnlyHere:
		return nil, nil
	case inSlurm:
		return hostsFromEnv(hydraHostfile)
	}
	return hostsFromEnv(append([]hostVariable{hydraHostfile}, otherAllocations...)...)
}

// deal fills the slots in order, and goes round again while ranks are left. With no ranks stated it fills them once.
func deal(hosts []routedHost, ranks, perNode int) (Plan, error) {
	slots, room := 0, 0
	for i := range hosts {
		host := &hosts[i]
		host.Slots, host.Most = cmp.Or(perNode, host.Slots, 1), cmp.Or(perNode, host.Most, MaxRanks)
		slots, room = slots+host.Slots, room+host.Most
	}
	if len(hosts) == 1 && perNode > 0 { // to mpiexec, -ppn only says when to go on to the next host
		hosts[0].Most, room = MaxRanks, MaxRanks
	}
	switch ranks = cmp.Or(ranks, slots); {
	case ranks > MaxRanks:
		return nil, fmt.Errorf("the hosts have %d slots, and a job has at most %d ranks; give their number with -n", ranks, MaxRanks)
	case ranks > room && perNode > 0:
		return nil, fmt.Errorf("%d ranks at %d per node need %d hosts, and there are %d", ranks, perNode, (ranks+perNode-1)/perNode, len(hosts))
	case ranks > room:
		return nil, fmt.Errorf("%d ranks do not fit: the hosts' max_slots add up to %d", ranks, room)
	}
	counts := make([]int, len(hosts))
	for i, left := 0, ranks; left > 0; i = (i + 1) % len(hosts) {
		more := min(left, hosts[i].Slots, hosts[i].Most-counts[i])
		counts[i], left = counts[i]+more, left-more
	}
	var plan Plan
	first := 0
	for i, count := range counts {
		if count > 0 {
			plan, first = append(plan, Node{hosts[i].Name, hosts[i].route, first, count, hosts[i].component}), first+count
		}
	}
	return plan, nil
}
