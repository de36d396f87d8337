package comm

import (
	"context"
	"errors"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/transport"
)

// participant is what a rank contributes to an agreement: its entries in the two groups that Shrink makes.
type participant struct{ Shrunk, Next group.Member }

// The tags of an agreement.
const (
	tagJoin = iota
	tagPropose
	tagCommit
)

// agree returns the same list of participants on every rank that lives to see it, and closes the channel.
//
// The algorithm is a two-phase commit with a rotating coordinator, who is the lowest rank that has neither died nor left.
// The coordinator proposes a list to all ranks and then commits it, highest rank first. So if the coordinator dies,
// either no rank has committed, or its successor holds the proposal and repeats it.
// A rank that has committed closes the channel, and later coordinators go on without that rank.
func agree(ctx context.Context, g *group.Group, channel *transport.Channel, mine participant) ([]participant, error) {
	defer channel.Close()
	var proposal []participant
	for coordinator := range g.Rank() {
		err := channel.Send(ctx, bufferOf([]participant{mine}), coordinator, tagJoin, transport.Standard)
		for err == nil {
			var list []participant
			var status Status
			list, status, err = recvNew[participant](ctx, channel, coordinator, AnyTag)
			if err == nil && status.Tag == tagCommit {
				return proposal, g.Evicted()
			} else if err == nil {
				proposal = list
			}
		}
		if err := ignorePeerEnd(ctx, err); err != nil {
			return nil, err
		}
	}
	return coordinate(ctx, g, channel, mine, proposal)
}

// coordinate is the coordinator's part in agree. The proposal is that of an earlier coordinator, or nil.
func coordinate(ctx context.Context, g *group.Group, channel *transport.Channel, mine participant, proposal []participant) ([]participant, error) {
	joined, pending := make([]participant, g.Size()), make([]Request, g.Size())
	for rank := g.Rank() + 1; rank < g.Size(); rank++ {
		pending[rank] = channel.Irecv(bufferOf(joined[rank:rank+1]), rank, tagJoin)
	}
	var followers []int
	for rank := g.Rank() + 1; rank < g.Size(); rank++ {
		if _, err := pending[rank].Wait(ctx); err == nil {
			followers = append(followers, rank)
		} else if err := ignorePeerEnd(ctx, err); err != nil {
			return nil, err
		}
	}
	// The ranks that have not joined may be running their own agreement, on the other side of a partition.
	if err := g.AwaitMajority(ctx); err != nil {
		return nil, err
	}
	if proposal == nil {
		proposal = []participant{mine}
		for _, rank := range followers {
			if !g.HasFailed(rank) {
				proposal = append(proposal, joined[rank])
			}
		}
	}
	for _, tag := range []int{tagPropose, tagCommit} {
		list := proposal
		if tag == tagCommit {
			list = nil
		}
		for _, rank := range slices.Backward(followers) {
			if err := ignorePeerEnd(ctx, channel.Send(ctx, bufferOf(list), rank, tag, transport.Synchronous)); err != nil {
				return nil, err
			}
		}
	}
	return proposal, g.Evicted()
}

// ignorePeerEnd drops an error that only says that the other rank has died or left.
func ignorePeerEnd(ctx context.Context, err error) error {
	_, failed := errors.AsType[*RankFailedError](err)
	_, left := errors.AsType[*RankLeftError](err)
	if failed || left || errors.Is(err, ErrCut) {
		return ctx.Err()
	}
	return err
}
