package win

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/shm"
)

// LoadOnce gives every rank of c a read-only array of totalLen elements, of which each node has one copy.
// It is collective. Each node's lowest rank runs fill on the zeroed array, while the others sleep.
// So a collective in fill is an error if it is on c, or needs a rank that sleeps.
// The element type and the length must be the same on all nodes.
//
// It works or fails on every rank, with a [*RankError] if fill returns an error or panics on any node, and leaves c usable.
func LoadOnce[T any](ctx context.Context, c *comm.Comm, totalLen int, fill func([]T) error, opts ...Option) (*Table[T], error) {
	bytes, invalid := bytesIn[T](totalLen)
	return loadTable(ctx, c, bytes, invalid, opts, func(_ context.Context, alloc Alloc[T]) error {
		data, err := alloc(totalLen)
		if err != nil {
			return err
		}
		return fill(data)
	})
}

// Load is [LoadOnce] where only the loader knows the length. It calls alloc once, and fills what it gets.
// [FromFile] is such a loader.
func Load[T any](ctx context.Context, c *comm.Comm, load func(context.Context, Alloc[T]) error, opts ...Option) (*Table[T], error) {
	return loadTable(ctx, c, unknownLength, elem.Check[T](), opts, load)
}

const unknownLength = -1

// loadTable takes the table's size as far as this rank knows it, and what is wrong with this rank's arguments.
func loadTable[T any](ctx context.Context, c *comm.Comm, bytes int, invalid error, opts []Option, load func(context.Context, Alloc[T]) error) (_ *Table[T], err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("loading a table: %w", err)
		}
	}()
	own, err := c.Dup(ctx)
	if err != nil {
		return nil, err
	}
	defer own.Close()
	t, nodes := &collective{comm: own}, mapNodes(c)

	o, err := applyOptions(opts, private.NodeOf(c))
	requests, err := t.endStep(ctx, openingReport[T](bytes, o), errors.Join(invalid, err))
	if err != nil {
		return nil, err
	}
	if err := checkRequests(requests, nodes.loaderOf); err != nil {
		return nil, err
	}
	if err := checkLengths[T](requests); err != nil {
		return nil, err
	}
	return loadAndShare(ctx, t, nodes, bytes, refusingCollectives(c, nodes.waitingRanks(), load), o)
}

// checkLengths fails, on all ranks alike, unless those that know the table's length agree on it.
func checkLengths[T any](reports []stepReport) error {
	first := slices.IndexFunc(reports, func(r stepReport) bool { return r.Bytes != unknownLength })
	for rank, r := range reports {
		if r.Bytes != unknownLength && r.Bytes != reports[first].Bytes {
			return &RankError{Rank: rank, Err: fmt.Errorf("its length is %d, but that of rank %d is %d; "+
				"for a table that differs from node to node, load it on the communicator from SplitShared",
				r.Bytes/elem.Size[T](), first, reports[first].Bytes/elem.Size[T]())}
		}
	}
	return nil
}

func loadAndShare[T any](ctx context.Context, t *collective, nodes nodeMap, bytes int, load func(context.Context, Alloc[T]) error, o options) (_ *Table[T], err error) {
	var table *Table[T]
	defer func() {
		_ = t.closeOffer()
		if err != nil && table != nil {
			_ = table.Close()
		}
	}()
	mine := stepReport{Bytes: bytes}
	var failure error
	loader := nodes.loaderOf(t.comm.Rank())
	if t.comm.Rank() == loader {
		if table, failure = runLoader(ctx, tableLabel, load, nodes.localRanks(loader), o); failure == nil {
			mine.Bytes, mine.PageSize = table.info().Bytes, table.pageSize
			mine.Address, failure = t.startOffer(table.memory.segment)
		}
	}
	loads, err := t.endStep(ctx, mine, failure)
	if err != nil {
		return nil, err
	}
	if err := checkLengths[T](loads); err != nil {
		return nil, err
	}
	if t.comm.Rank() != loader {
		var segment *shm.Segment
		if segment, failure = shm.Fetch(ctx, loads[loader].Address.String()); failure == nil {
			table, failure = mapTable[T](segment, tableInfo{loads[loader].Bytes, loads[loader].PageSize}, o)
		}
	}
	if failure == nil && nodes.localRanks(loader) < len(nodes) {
		failure = table.holdNamedCopy(o)
	}
	if _, err := t.endStep(ctx, stepReport{}, failure); err != nil {
		return nil, err
	}
	return table, nil
}

// nodeMap holds, for each rank, the lowest rank on its node.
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

func (n nodeMap) loaderOf(rank int) int { return n[rank] }

// waitingRanks returns the ranks that run no loader.
func (n nodeMap) waitingRanks() (ranks []int) {
	for rank, loader := range n {
		if rank != loader {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// localRanks counts the ranks on a loader's node, with the loader.
func (n nodeMap) localRanks(loader int) (count int) {
	for _, l := range n {
		if l == loader {
			count++
		}
	}
	return count
}
