package win

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/collerr"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/winopt"
	"github.com/onecopy-hpc/onecopy/shm"
)

// RankError is the error that every rank gets when an allocation or a loader fails on some rank. Its field Rank is the
// lowest rank that failed, and Err is that rank's error. On the other ranks Err is a copy, which still matches the
// system error or the context's error in [errors.Is].
type RankError = collerr.RankError

// collective is one rank's state in a call that makes a window, a table or a shared value. share.go lists the steps for a value.
// A window and a table take these:
//
//  1. The ranks compare their arguments (beginCollective).
//  2. Each node's owner, its lowest rank, checks that the memory fits, creates the segment (createMemory), and tells
//     the node's other ranks where to get it. For a table, the owner first reserves, fills and seals the segment (runLoader).
//  3. The other ranks fetch and map the segment (mapMemory). For a window, each rank then reserves its own part.
//
// The ranks meet in endStep, so that a failure on any of them fails the call on all.
type collective struct {
	comm     *comm.Comm // a duplicate, so that a failure leaves the caller's communicator usable
	nodes    nodeMap
	options  options
	requests []request  // every rank's arguments
	offer    *shm.Offer // set on an owner once it offers its segment
}

// request is a rank's arguments.
type request struct {
	Bytes     int
	Datatype  elem.Datatype
	OptionsID uint32
	Builder   int    // only for a shared value: the rank that builds it, or everyNode
	TypeID    uint64 // only for a shared value
	// These fields are only for a window.
	RMAPart winopt.Part
	SpareID uint64 // the file of the rank's spare segment, or 0
}

// newRequest returns the request for so many bytes of T.
func newRequest[T any](bytes int, o options) request {
	r := request{Bytes: bytes}
	r.Datatype, _ = elem.DatatypeOf[T]() // the caller has checked the type
	if o.RMA != nil {
		r.RMAPart = o.RMA.Own
		o.RMA = nil // an address differs from process to process
	}
	r.OptionsID = crc32.ChecksumIEEE(fmt.Append(nil, o))
	return r
}

// stepReport is what a rank tells the others at the end of a step. Each step uses a few of the fields.
type stepReport struct {
	Failed       bool
	NeedsOffer   bool // the rank could not open the owner's segment through /proc
	AddressTaken bool // the rank could not map an image at its owner's address
	Bytes        int
	HugeBytes    int
	PageSize     int
	Address      offerAddress
}

// offerAddress is the address of a shm.Offer, padded with zeros.
type offerAddress [40]byte

func (a offerAddress) String() string { return string(bytes.TrimRight(a[:], "\x00")) }

// beginCollective duplicates c, and checks that the ranks' arguments are valid and agree. Invalid is what is wrong with this
// rank's, if anything. The caller closes the result's comm.
func beginCollective(ctx context.Context, c *comm.Comm, mine request, invalid error, o options) (*collective, error) {
	call := &collective{nodes: mapNodes(c), options: o}
	var err error
	call.comm, call.requests, err = collerr.Dup(ctx, c, mine, invalid)
	if err != nil {
		return nil, err
	}
	if err := call.checkRequests(); err != nil {
		_ = call.comm.Close()
		return nil, err
	}
	return call, nil
}

// checkRequests fails, on all ranks alike, unless each has the element type of rank 0 and the options of its node's owner.
func (call *collective) checkRequests() error {
	for rank, r := range call.requests {
		switch datatype, owner := call.requests[0].Datatype, call.nodes[rank]; {
		case r.Datatype != datatype:
			return &RankError{Rank: rank, Err: fmt.Errorf("its element type is %v, but that of rank 0 is %v", r.Datatype, datatype)}
		case r.OptionsID != call.requests[owner].OptionsID:
			return &RankError{Rank: rank, Err: fmt.Errorf("its options are not those of rank %d", owner)}
		}
	}
	return nil
}

// requestedBytes returns the size that each rank has asked for.
func (call *collective) requestedBytes() []int {
	sizes := make([]int, len(call.requests))
	for rank, r := range call.requests {
		sizes[rank] = r.Bytes
	}
	return sizes
}

// endStep gathers every rank's report. If any rank passes a failure, it returns the same error on all ranks instead.
func (call *collective) endStep(ctx context.Context, mine stepReport, failure error) ([]stepReport, error) {
	mine.Failed = failure != nil
	reports := make([]stepReport, call.comm.Size())
	if err := comm.Allgather(ctx, call.comm, []stepReport{mine}, reports); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(reports, func(r stepReport) bool { return r.Failed }) {
		return reports, nil
	}
	// If an owner's offer ended early, that is why the others could not fetch the segment. Closing the offer tells.
	offerErr := call.closeOffer()
	return nil, collerr.Agree(ctx, call.comm, cmp.Or(failure, offerErr))
}

// startOffer offers a segment to other processes until closeOffer, and returns the address at which they fetch it.
func (call *collective) startOffer(segment *shm.Segment) (at offerAddress, err error) {
	call.offer, err = segment.Offer()
	if err == nil {
		copy(at[:], call.offer.Address())
	}
	return at, err
}

// closeOffer ends the offer, if there is one. It may be called again.
func (call *collective) closeOffer() error {
	if call.offer == nil {
		return nil
	}
	return call.offer.Close()
}

// nodeMap holds, for each rank, the owner of its node's segment: the lowest rank on that node.
type nodeMap []int

func mapNodes(c *comm.Comm) nodeMap {
	nodes, lowest := make(nodeMap, c.Size()), map[int]int{}
	for rank := range nodes {
		if _, seen := lowest[c.Node(rank)]; !seen {
			lowest[c.Node(rank)] = rank
		}
		nodes[rank] = lowest[c.Node(rank)]
	}
	return nodes
}

// makeOwner makes a rank the owner on its node.
func (n nodeMap) makeOwner(rank int) {
	previous := n[rank]
	for other := range n {
		if n[other] == previous {
			n[other] = rank
		}
	}
}

// split returns the ranks that are not owners, and how many ranks are on the node of a given owner.
func (n nodeMap) split(owner int) (nonOwners []int, localRanks int) {
	for rank, itsOwner := range n {
		if rank != itsOwner {
			nonOwners = append(nonOwners, rank)
		}
		if itsOwner == owner {
			localRanks++
		}
	}
	return nonOwners, localRanks
}
