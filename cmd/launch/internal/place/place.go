// Package place decides which ranks run on which host, and how each host is reached. It makes no DNS queries.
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

// HasRank reports whether a rank runs on the node.
func (n Node) HasRank(rank int) bool { return n.First <= rank && rank < n.First+n.Count }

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

// Request is what the user has asked for. A zero field means that the user has not said.
type Request struct {
	Ranks, RanksPerNode int
	Hosts, Hostfile     string
	LocalOnly           bool // take no hosts from a scheduler
	OnlySSH             bool // use ssh even in a Slurm allocation
}

// Make makes a plan, from the request and from the scheduler's variables in the environment.
func Make(r Request) (Plan, error) {
	var job []*slurm.Component
	var err error
	if !r.LocalOnly {
		job, err = slurm.Components()
	}
	if err != nil {
		return nil, err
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
	plan, err := assignRanks(hosts, ranks, r.RanksPerNode)
	if len(plan) == 1 && plan[0].Route == Srun && plan[0].Host == slurm.NodeName() {
		// The batch script already has all of this node's resources, so no step is needed.
		plan[0].Route, plan[0].Component = Local, nil
	}
	return plan, err
}

// hosts returns the hosts to use, if any. In a Slurm allocation it also returns the number of tasks, which is the
// default number of ranks. If tasks is 0, the default is one rank for each slot.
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
	case r.LocalOnly:
		return nil, nil
	case inSlurm:
		return hostsFromEnv(hydraHostfile)
	}
	return hostsFromEnv(append([]hostVariable{hydraHostfile}, otherAllocations...)...)
}

// assignRanks fills the hosts' slots in order, and repeats that round-robin while ranks are left. Only the count for
// each host comes from this; a host's ranks are always consecutive. If ranks is 0, every slot gets one rank.
func assignRanks(hosts []routedHost, ranks, perNode int) (Plan, error) {
	slots, room := 0, 0
	for i := range hosts {
		host := &hosts[i]
		host.Slots = cmp.Or(perNode, host.Slots, 1)
		host.MaxSlots = cmp.Or(perNode, host.MaxSlots, MaxRanks)
		slots += host.Slots
		room += host.MaxSlots
	}
	if len(hosts) == 1 && perNode > 0 { // as with mpiexec, -ppn does not limit a single host
		hosts[0].MaxSlots, room = MaxRanks, MaxRanks
	}
	ranks = cmp.Or(ranks, slots)
	switch {
	case ranks > MaxRanks:
		return nil, fmt.Errorf("the hosts have %d slots, and a job has at most %d ranks; give their number with -n", ranks, MaxRanks)
	case ranks > room && perNode > 0:
		return nil, fmt.Errorf("%d ranks at %d per node need %d hosts, and there are %d", ranks, perNode, (ranks+perNode-1)/perNode, len(hosts))
	case ranks > room:
		return nil, fmt.Errorf("%d ranks do not fit: the hosts' max_slots add up to %d", ranks, room)
	}
	counts := make([]int, len(hosts))
	for i, left := 0, ranks; left > 0; i = (i + 1) % len(hosts) {
		more := min(left, hosts[i].Slots, hosts[i].MaxSlots-counts[i])
		counts[i] += more
		left -= more
	}
	var plan Plan
	first := 0
	for i, count := range counts {
		if count > 0 {
			plan = append(plan, Node{hosts[i].Name, hosts[i].route, first, count, hosts[i].component})
			first += count
		}
	}
	return plan, nil
}
