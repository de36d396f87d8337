package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/bits"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/nodeid"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
)

// protocolVersion changes with the frames, the layout of the segment, or what ranks exchange to join.
const protocolVersion = tcpconn.ProtocolVersion

// agree is one round of joining: rank 0 combines a value from every rank, and all get the result or its error.
func agree[Part, Whole any](ctx context.Context, config Config, mine Part, combine func([]Part) (Whole, error)) (Whole, error) {
	var result struct {
		Value Whole
		Error string `json:",omitempty"`
	}
	encoded, err := json.Marshal(mine)
	if err != nil {
		return result.Value, err
	}
	all, err := config.Exchange.Gather(ctx, encoded)
	if err != nil {
		return result.Value, err
	}
	if config.Rank == 0 {
		parts := make([]Part, len(all))
		for rank := range all {
			if err == nil && json.Unmarshal(all[rank], &parts[rank]) != nil {
				err = fmt.Errorf("rank %d speaks another protocol: build all ranks with one version of onecopy", rank)
			}
		}
		if err == nil {
			result.Value, err = combine(parts)
		}
		if err != nil {
			result.Error = err.Error()
		}
		if encoded, err = json.Marshal(result); err != nil {
			return result.Value, err
		}
	}
	if encoded, err = config.Exchange.Broadcast(ctx, encoded); err != nil {
		return result.Value, err
	}
	if err = json.Unmarshal(encoded, &result); err == nil && result.Error != "" {
		err = errors.New(result.Error)
	}
	return result.Value, err
}

// place is where a rank runs.
type place struct {
	Version    int
	Machine    string // the same for ranks that compete for processors
	Network    string // the same for ranks that share a loopback interface
	Processors string // the set that the rank may run on, in hexadecimal
	Node       string // the same for ranks that can share memory
}

// locate ignores host names. To hand over a segment, ranks must share a kernel, a network namespace and a user.
func locate(label string) (place, error) {
	id, err := nodeid.Read(label)
	if err != nil {
		return place{}, err
	}
	// A rank that is bound to one processor knows nothing of how many the job has.
	var allowed unix.CPUSet
	processors := new(big.Int)
	_ = unix.SchedGetaffinity(0, &allowed) // it fails past 1024 processors, and then the machine counts as roomy
	for number := range 1024 {
		if allowed.IsSet(number) {
			processors.SetBit(processors, number, 1)
		}
	}
	return place{protocolVersion, id.Machine, id.Network, processors.Text(16), id.Node}, nil
}

// plan says which rank is on which node.
type plan struct {
	Runs  [][2]int32 // a node, and how many consecutive ranks are on it
	Nodes []nodePlan

	OneNetwork bool   // loopback reaches every rank
	Secret     []byte `json:",omitempty"` // by which ranks on different nodes know each other

	nodeOf []int32 // by rank: Runs written out, once they have been checked
}

type nodePlan struct {
	Crowding int // the job's ranks to a processor on the node's machine, rounded up
}

// machine is the ranks that compete for processors.
type machine struct {
	ranks      int
	processors big.Int
}

func (m *machine) crowding() int {
	count := 0
	for _, word := range m.processors.Bits() {
		count += bits.OnesCount(uint(word))
	}
	if count == 0 {
		return 1
	}
	return (m.ranks-1)/count + 1
}

func makePlan(places []place) (plan, error) {
	p := plan{OneNetwork: true}
	nodes, machines := map[string]int32{}, map[string]*machine{}
	for rank, place := range places {
		if place.Version != protocolVersion {
			return plan{}, fmt.Errorf("rank %d speaks protocol version %d, and rank 0 version %d: build all ranks with one version of onecopy",
				rank, place.Version, protocolVersion)
		}
		m := cmp.Or(machines[place.Machine], &machine{})
		m.ranks, machines[place.Machine] = m.ranks+1, m
		if processors, ok := new(big.Int).SetString(place.Processors, 16); ok {
			m.processors.Or(&m.processors, processors)
		}
		p.OneNetwork = p.OneNetwork && place.Network == places[0].Network
	}
	for _, place := range places {
		node, known := nodes[place.Node]
		if !known {
			node = int32(len(nodes))
			nodes[place.Node] = node
			p.Nodes = append(p.Nodes, nodePlan{Crowding: machines[place.Machine].crowding()})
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

// agreeOnPlan is the first round. An Exchange may be the program's own, so what it brings is checked.
func agreeOnPlan(ctx context.Context, config Config, mine place) (plan, error) {
	p, err := agree(ctx, config, mine, makePlan)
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

// contact is how to reach a rank and, if it is the lowest there, its node.
type contact struct {
	Port uint16 `json:",omitempty"`
	nodeContact
}

type nodeContact struct {
	Offer     string       `json:",omitempty"` // where to fetch its segment
	Addresses []netip.Addr `json:",omitempty"`
}

// directory is how to reach every rank.
type directory struct {
	Nodes []nodeContact
	Ports portList `json:",omitempty"` // by rank
}

// agreeOnDirectory is the second round.
func (p *plan) agreeOnDirectory(ctx context.Context, config Config, mine contact) (directory, error) {
	d, err := agree(ctx, config, mine, p.makeDirectory)
	if err == nil && (len(d.Nodes) != len(p.Nodes) || len(p.Nodes) > 1 && len(d.Ports) != config.Size) {
		err = errors.New("rank 0's directory of the job is garbled")
	}
	return d, err
}

func (p *plan) makeDirectory(contacts []contact) (directory, error) {
	var d directory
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
