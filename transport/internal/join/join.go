// Package join runs the three rounds in which the ranks of a job find each other.
// In each round, rank 0 combines a value from every rank, and all ranks get the result:
//
//  1. The plan: which ranks share a node.
//  2. The directory: where to fetch each node's shared-memory segment, and each rank's TCP address.
//  3. A barrier, after which every rank has started its links.
package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/ports"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/shm"
)

// Exchange is transport.Exchange.
type Exchange interface {
	Gather(ctx context.Context, value []byte) ([][]byte, error)
	Broadcast(ctx context.Context, value []byte) ([]byte, error)
}

// Config is what a rank brings to the rounds. The fields that transport.Config has too mean the same.
type Config struct {
	Rank, Size      int
	Exchange        Exchange
	Node, Interface string
	Ports           ports.Range
	// NewSegment creates the segment for a node with so many ranks.
	NewSegment func(locals int) (*shm.Segment, error)
}

// Job is what a rank has learnt and opened in the first two rounds.
type Job struct {
	NodeOf      []int32 // by rank
	Locals      []int   // the ranks on this node, in rising order
	RanksPerCPU int     // on this machine, rounded up
	Secret      []byte  // by which ranks on different nodes know each other; nil in a job of one node
	Segment     *shm.Segment
	Listener    net.Listener // nil in a job of one node
	directory   Directory
}

// Addresses returns the addresses at which a peer may be reached, the likeliest first.
func (j *Job) Addresses(peer int) (addresses []netip.AddrPort) {
	for _, address := range j.directory.Nodes[j.NodeOf[peer]].Addresses {
		addresses = append(addresses, netip.AddrPortFrom(address, j.directory.Ports[peer]))
	}
	return addresses
}

// Run takes the three rounds, and calls start between the second and the third.
// The job's Segment and Listener are the caller's to close, also after an error.
func (j *Job) Run(ctx context.Context, config Config, start func() error) error {
	here, err := locate(config.Node)
	if err != nil {
		return err
	}
	plan, err := agreeOnPlan(ctx, config, here)
	if err != nil {
		return err
	}
	node := plan.nodeOf[config.Rank]
	j.NodeOf = plan.nodeOf
	j.Locals = plan.ranksOn(node)
	j.RanksPerCPU = plan.Nodes[node].RanksPerCPU
	j.Secret = plan.Secret
	localRank := slices.Index(j.Locals, config.Rank)

	var mine contact
	if len(plan.Nodes) > 1 {
		j.Listener, mine.Port, mine.Addresses, err = tcpconn.Listen(tcpconn.ListenConfig{
			Interface: config.Interface, LoopbackOnly: plan.OneNetwork, Ports: config.Ports, LocalRank: localRank, LocalSize: len(j.Locals),
			Preferred: likelyPort(plan.Secret, int(node), localRank, len(j.Locals)),
		})
		if err != nil {
			return err
		}
	}
	// The node's lowest rank speaks for the node. It creates the segment, and offers it until the third round has ended.
	if localRank == 0 {
		j.Segment, err = config.NewSegment(len(j.Locals))
		if err != nil {
			return err
		}
	} else {
		mine.Addresses = nil
	}
	if localRank == 0 && len(j.Locals) > 1 {
		offer, err := j.Segment.Offer()
		if err != nil {
			return err
		}
		defer offer.Close()
		mine.Offer = offer.Address()
	}
	j.directory, err = plan.agreeOnDirectory(ctx, config, mine)
	if err != nil {
		return err
	}
	if localRank > 0 {
		j.Segment, err = shm.Fetch(ctx, j.directory.Nodes[node].Offer)
		if err != nil {
			return fmt.Errorf("getting the node's message segment from rank %d: %w", j.Locals[0], err)
		}
	}

	if err := start(); err != nil {
		return err
	}
	_, err = round(ctx, config, struct{}{}, func([]struct{}) (struct{}, error) { return struct{}{}, nil })
	return err
}

// outcome is what rank 0 broadcasts at the end of a round.
type outcome[Whole any] struct {
	Value Whole
	Error string `json:",omitempty"`
}

// round gathers a part from every rank, combines the parts on rank 0, and gives all ranks the result or the error.
func round[Part, Whole any](ctx context.Context, config Config, mine Part, combine func([]Part) (Whole, error)) (Whole, error) {
	var result outcome[Whole]
	encoded, _ := json.Marshal(mine) // the types of this package always can be encoded
	parts, err := config.Exchange.Gather(ctx, encoded)
	if err != nil {
		return result.Value, err
	}
	if config.Rank == 0 {
		result.Value, err = decodeAndCombine(parts, combine)
		if err != nil {
			result.Error = err.Error()
		}
		encoded, _ = json.Marshal(result)
	}
	encoded, err = config.Exchange.Broadcast(ctx, encoded)
	if err == nil {
		err = json.Unmarshal(encoded, &result)
	}
	if err == nil && result.Error != "" {
		err = errors.New(result.Error)
	}
	return result.Value, err
}

func decodeAndCombine[Part, Whole any](encoded [][]byte, combine func([]Part) (Whole, error)) (whole Whole, err error) {
	parts := make([]Part, len(encoded))
	for rank := range parts {
		if json.Unmarshal(encoded[rank], &parts[rank]) != nil {
			return whole, fmt.Errorf("rank %d speaks another protocol: build all ranks with one version of onecopy", rank)
		}
	}
	return combine(parts)
}
