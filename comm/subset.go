package comm

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/lane"
)

// Subset returns the communicator of the listed ranks, numbered in the order of the list, as MPI_Comm_create_group does.
// Only those ranks call it, all with the same list. The others take no part, and may be dead.
//
// Subset may run beside the communicator's messages and collectives, and beside Subsets of other sets of ranks.
// Two calls at once for the same set return ErrOverlap. If the members list the set in different orders, all get ErrMismatch.
// A call that returns the error of ctx has had no effect: the other members go on waiting, and the call may be repeated.
func (c *Comm) Subset(ctx context.Context, ranks []int) (*Comm, error) {
	made, err := c.subset(ctx, ranks)
	if err != nil {
		return nil, fmt.Errorf("making a subset: %w", err)
	}
	return made, nil
}

func (c *Comm) subset(ctx context.Context, ranks []int) (*Comm, error) {
	set := slices.Clone(ranks)
	slices.Sort(set)
	if err := errors.Join(c.checkCaller(), c.checkSubset(set)); err != nil {
		return nil, err
	}
	// The tag and the partners depend only on the set, so members that disagree on the order still reach each other.
	tag := int(digestOf(set) % (MaxTag + 1))
	_, running := c.subsetTags.LoadOrStore(tag, true)
	if running {
		return nil, fmt.Errorf("another goroutine has listed the same ranks: %w", ErrOverlap)
	}
	defer c.subsetTags.Delete(tag)

	g, member := c.group.New()
	exchange := subsetExchange{c: c, channel: channelFor("Subset", c.group, lane.Subsets), set: set, tag: tag}
	entries, err := exchange.run(ctx, subsetEntry{ID: member.ID, List: digestOf(ranks), Rank: int32(c.Rank())})
	if err == nil {
		err = checkSameList(entries)
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	slices.SortFunc(entries, func(a, b subsetEntry) int { return int(a.Rank - b.Rank) })
	members := make([]group.Member, len(ranks))
	for i, rank := range ranks {
		position, _ := slices.BinarySearch(set, rank)
		members[i] = group.Member{Peer: int32(c.group.Peer(rank)), ID: entries[position].ID}
	}
	return c.connect(g, members), nil
}

// checkSubset returns an error unless the sorted ranks are distinct ranks of c, and include the caller.
func (c *Comm) checkSubset(set []int) error {
	for i, rank := range set {
		if rank < 0 || rank >= c.Size() {
			return fmt.Errorf("there is no rank %d: the ranks are 0 to %d", rank, c.Size()-1)
		}
		if i > 0 && rank == set[i-1] {
			return fmt.Errorf("the list has rank %d more than once", rank)
		}
	}
	if !slices.Contains(set, c.Rank()) {
		return fmt.Errorf("the list lacks the caller, rank %d: only the members call Subset", c.Rank())
	}
	return nil
}

// checkSameList returns an error unless all members gave the same list as the first.
func checkSameList(entries []subsetEntry) error {
	for _, entry := range entries {
		if entry.List != entries[0].List {
			return fmt.Errorf("%w: ranks %d and %d list the members in different orders", ErrMismatch, entries[0].Rank, entry.Rank)
		}
	}
	return nil
}

func digestOf(ranks []int) uint64 {
	digest := fnv.New64a()
	_, _ = digest.Write(elem.Bytes(ranks)) // a hash returns no error
	return digest.Sum64()
}
