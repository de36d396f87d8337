// Package place decides which ranks run on which host, and how each host is reached. It looks up no name.
package place

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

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
	var slurm allocation
	var err error
	if !r.OnlyHere {
		if slurm, err = slurmAllocation(); err != nil {
			return nil, err
		}
	}
	hosts, tasks, err := r.hosts(slurm)
	if err != nil {
		return nil, err
	}
	ranks := cmp.Or(r.Ranks, tasks)
	if len(hosts) == 0 {
		if ranks == 0 && r.RanksPerNode == 0 {
			return nil, errors.New("give the number of ranks with -n, before the program")
		}
		hosts = []hostlist.Host{{Name: "localhost"}}
	}
	if r.OnlySSH {
		slurm = allocation{}
	}
	routed, err := route(hosts, slurm)
	if err != nil {
		return nil, err
	}
	plan, err := deal(routed, ranks, r.RanksPerNode)
	if len(plan) == 1 && plan[0].Route == Srun && plan[0].Host == slurm.here {
		plan[0].Route = Local // the batch script already has all of this node's share
	}
	return plan, err
}

// hosts returns the hosts to use, if any, and the number of ranks that goes with them, if it is not one a slot.
func (r Request) hosts(slurm allocation) (hosts []hostlist.Host, tasks int, err error) {
	switch nodefile := os.Getenv("PBS_NODEFILE"); {
	case r.Hosts != "":
		if hosts, err = hostlist.Parse(r.Hosts); err != nil {
			err = fmt.Errorf("--hosts: %w", err)
		}
	case r.Hostfile != "":
		hosts, err = hostlist.ReadFile(r.Hostfile)
	case slurm.hosts != nil && r.RanksPerNode == 0:
		hosts, tasks = slurm.hosts, slurm.tasks
	case slurm.hosts != nil:
		hosts = slurm.hosts
	case nodefile != "" && !r.OnlyHere:
		if hosts, err = hostlist.ReadFile(nodefile); err != nil {
			err = fmt.Errorf("PBS_NODEFILE: %w", err)
		}
	}
	return hosts, tasks, err
}

// routedHost is a host, and how it is reached.
type routedHost struct {
	hostlist.Host
	route Route
}

// route finds the way to each host. All names of this machine make one.
func route(hosts []hostlist.Host, slurm allocation) (routed []routedHost, err error) {
	allocated := map[string]bool{}
	for _, host := range slurm.hosts {
		allocated[host.Name] = true
	}
	local, ownNames := -1, ownNames(len(hosts) > 1 || hosts[0].Name != "localhost")
	for _, host := range hosts {
		way := SSH
		switch isOwn := slices.Contains(ownNames, strings.ToLower(host.Name)); {
		case allocated[host.Name]:
			way = Srun
		case isOwn && local >= 0:
			routed[local].Add(host)
			continue
		case isOwn:
			way, local = Local, len(routed)
		case len(allocated) > 0:
			return nil, fmt.Errorf("the host %s is not in this Slurm allocation (%s); --ssh ssh would reach it anyway", host.Name, slurm.list)
		}
		routed = append(routed, routedHost{host, way})
	}
	return routed, nil
}

// ownNames returns what is known to mean this machine without asking a resolver.
func ownNames(withAddresses bool) []string {
	name, _ := os.Hostname()
	name = strings.ToLower(name)
	short, _, _ := strings.Cut(name, ".")
	names := []string{"localhost", name, short}
	if withAddresses {
		addresses, _ := net.InterfaceAddrs() // without them, ssh reaches this machine too
		for _, address := range addresses {
			if subnet, ok := address.(*net.IPNet); ok {
				names = append(names, subnet.IP.String())
			}
		}
	}
	return names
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
			plan, first = append(plan, Node{hosts[i].Name, hosts[i].route, first, count}), first+count
		}
	}
	return plan, nil
}
