package place

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/hostlist"
)

// routedHost is a host, and how it is reached.
type routedHost struct {
	hostlist.Host
	route     Route
	component *slurm.Component // nil unless the route is Srun
}

// allocatedHosts returns the nodes of a Slurm job. A node that is in two components appears twice, since each component
// has its own share of the node.
func allocatedHosts(job []*slurm.Component) (hosts []routedHost) {
	for _, component := range job {
		for _, host := range component.Hosts {
			hosts = append(hosts, routedHost{host, Srun, component})
		}
	}
	return hosts
}

// route chooses how each host is reached. Different names of one machine are merged into one host, which keeps the
// position and the route of the first name.
func route(hosts []hostlist.Host, job []*slurm.Component) ([]routedHost, error) {
	if len(hosts) == 1 && hosts[0].Name == "localhost" {
		return []routedHost{{Host: hosts[0], route: Local}}, nil
	}
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = host.Name
	}
	isOwn := thisMachine().findIn(names)
	allocated := map[string]routedHost{}
	for _, node := range slices.Backward(allocatedHosts(job)) { // backward, so that a node's first component wins
		allocated[canonical(node.Name)] = node
	}
	var routed []routedHost
	positions := map[string]int{}
	for _, host := range hosts {
		next := routedHost{Host: host, route: SSH}
		name := canonical(host.Name)
		node, isAllocated := allocated[name]
		if !isAllocated {
			node, isAllocated = allocated[shortName(name)]
		}
		switch {
		case isAllocated:
			next.Name, next.route, next.component = node.Name, Srun, node.component
			name = canonical(node.Name)
		case isOwn[host.Name]:
			next.route = Local
			name = canonical(slurm.NodeName())
		case len(job) > 0:
			return nil, notAllocated(host.Name, job)
		}
		if at, isRepeated := positions[name]; isRepeated {
			routed[at].Add(host)
			continue
		}
		positions[name] = len(routed)
		routed = append(routed, next)
	}
	return routed, nil
}

func notAllocated(host string, job []*slurm.Component) error {
	var lists []string
	for _, component := range job {
		lists = append(lists, component.Nodelist)
	}
	return fmt.Errorf("the host %s is not in this Slurm allocation (%s); --ssh ssh would reach it anyway", host, strings.Join(lists, ","))
}
