package join

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/nodeid"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
)

// place is where a rank runs. It is a rank's part in the first round.
type place struct {
	Version int
	Machine string // the same for ranks that compete for CPUs
	Network string // the same for ranks that share a loopback interface
	CPUs    string // the rank's affinity mask, in hexadecimal
	Node    string // the same for ranks that can share memory
}

// locate returns this rank's place. Ranks with different labels are on different nodes.
func locate(label string) (place, error) {
	id, err := nodeid.Read(label)
	// The masks of all ranks are needed, since a rank that is bound to one CPU cannot tell how many the job has.
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // it fails past 1024 CPUs, and the machine then counts as not oversubscribed
	cpus := new(big.Int)
	for cpu := range 1024 {
		if allowed.IsSet(cpu) {
			cpus.SetBit(cpus, cpu, 1)
		}
	}
	return place{Version: tcpconn.ProtocolVersion, Machine: id.Machine, Network: id.Network, CPUs: cpus.Text(16), Node: id.Node}, err
}

// plan says which rank is on which node. It is the result of the first round.
type plan struct {
	Runs  [][2]int32 // each is a node, and how many consecutive ranks are on that node
	Nodes []nodePlan

	OneNetwork bool   // loopback reaches every rank
	Secret     []byte `json:",omitempty"`

	nodeOf []int32 // by rank: Runs written out, once they have been checked
}

type nodePlan struct {
	RanksPerCPU int // on the node's machine, rounded up
}

// machine is a set of ranks that compete for CPUs. It has several nodes if those are simulated or in containers.
type machine struct {
	ranks int
	cpus  big.Int // the union of their masks
}

func (m *machine) ranksPerCPU() int {
	cpus := strings.Count(m.cpus.Text(2), "1")
	if cpus == 0 {
		return 1
	}
	return (m.ranks-1)/cpus + 1
}

func makePlan(places []place) (plan, error) {
	p := plan{OneNetwork: true}
	nodes, machines := map[string]int32{}, map[string]*machine{}
	for rank, place := range places {
		if place.Version != tcpconn.ProtocolVersion {
			return plan{}, fmt.Errorf("rank %d speaks protocol version %d, and rank 0 version %d: build all ranks with one version of onecopy",
				rank, place.Version, tcpconn.ProtocolVersion)
		}
		m := cmp.Or(machines[place.Machine], &machine{})
		machines[place.Machine] = m
		m.ranks++
		if cpus, ok := new(big.Int).SetString(place.CPUs, 16); ok {
			m.cpus.Or(&m.cpus, cpus)
		}
		p.OneNetwork = p.OneNetwork && place.Network == places[0].Network
	}
	for _, place := range places {
		node, known := nodes[place.Node]
		if !known {
			node = int32(len(nodes))
			nodes[place.Node] = node
			p.Nodes = append(p.Nodes, nodePlan{RanksPerCPU: machines[place.Machine].ranksPerCPU()})
		}
		if len(p.Runs) == 0 || p.Runs[len(p.Runs)-1][0] != node {
			p.Runs = append(p.Runs, [2]int32{node, 0})
		}
		p.Runs[len(p.Runs)-1][1]++
	}
	if len(p.Nodes) > 1 {
		p.Secret = []byte(rand.Text())
	}
	return p, nil
}

// agreeOnPlan is the first round. The plan is checked, because the Exchange may be the program's own.
func agreeOnPlan(ctx context.Context, config Config, mine place) (plan, error) {
	p, err := round(ctx, config, mine, makePlan)
	if err != nil {
		return p, err
	}
	ranks := 0
	for _, run := range p.Runs {
		if run[0] < 0 || int(run[0]) >= len(p.Nodes) || run[1] < 1 {
			return p, errors.New("rank 0's plan of the job is garbled")
		}
		ranks += int(run[1])
	}
	if ranks != config.Size {
		return p, fmt.Errorf("rank 0 has a job of %d ranks, and rank %d one of %d", ranks, config.Rank, config.Size)
	}
	p.nodeOf = make([]int32, 0, ranks)
	for _, run := range p.Runs {
		for range run[1] {
			p.nodeOf = append(p.nodeOf, run[0])
		}
	}
	return p, nil
}

func (p *plan) ranksOn(node int32) []int {
	var ranks []int
	for rank, on := range p.nodeOf {
		if on == node {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// contact is a rank's part in the second round: its port, and from the lowest rank of a node, how to reach that node.
type contact struct {
	Port uint16 `json:",omitempty"`
	nodeContact
}

type nodeContact struct {
	Offer     string       `json:",omitempty"` // the socket from which the node's ranks fetch its segment
	Addresses []netip.Addr `json:",omitempty"`
}

// Directory says how to reach every rank. It is the result of the second round.
type Directory struct {
	Nodes []nodeContact
	Ports portList `json:",omitempty"` // by rank
}

// agreeOnDirectory is the second round.
func (p *plan) agreeOnDirectory(ctx context.Context, config Config, mine contact) (Directory, error) {
	d, err := round(ctx, config, mine, p.makeDirectory)
	if err == nil && (len(d.Nodes) != len(p.Nodes) || len(p.Nodes) > 1 && len(d.Ports) != config.Size) {
		err = errors.New("rank 0's directory of the job is garbled")
	}
	return d, err
}

func (p *plan) makeDirectory(contacts []contact) (Directory, error) {
	var d Directory
	for rank, node := range p.nodeOf {
		if int(node) == len(d.Nodes) {
			d.Nodes = append(d.Nodes, contacts[rank].nodeContact)
		}
		if len(p.Nodes) > 1 {
			d.Ports = append(d.Ports, contacts[rank].Port)
		}
	}
	return d, nil
}
