package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/transport"
)

// ErrEvicted is the outcome of every call of a rank that the job goes on without, though it runs: it was stopped or cut off
// for longer than the peer timeout, or a connection of its broke. The rank cannot recover, and should exit.
var ErrEvicted = transport.ErrEvicted

// Shrink returns a communicator of the ranks that are alive, in the same order. Every survivor calls it, and all
// get the same ranks even if more die meanwhile; one that dies at the last moment may be among them.
// It works after a collective has failed. An evicted rank is no survivor, and gets ErrEvicted.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) {
	if err := c.pauseCollectives(); err != nil {
		return nil, fmt.Errorf("shrinking: %w", err)
	}
	defer c.resumeCollectives()
	// A roll call uses up its channel, so each one also sets up a group for the next.
	group, next := c.job.endpoint.NewGroup(), c.job.endpoint.NewGroup()
	current := c.shrinkGroup.Load()
	if current == nil {
		current = c.group
	}
	mine := attendee{Peer: int32(c.group.Peer(c.Rank())), Group: group.ID(), Next: next.ID()}
	present, err := callRoll(ctx, current, channelFor("Shrink", current, laneShrink), mine)
	if err == nil && !slices.Contains(present, mine) {
		err = ErrEvicted // an earlier leader knew of it, and the news has yet to come
	}
	if err != nil {
		group.Close()
		next.Close()
		return nil, fmt.Errorf("shrinking: %w", err)
	}
	members, nextMembers := make([]transport.Member, len(present)), make([]transport.Member, len(present))
	for rank, a := range present {
		members[rank], nextMembers[rank] = transport.Member{Peer: a.Peer, ID: a.Group}, transport.Member{Peer: a.Peer, ID: a.Next}
	}
	group.Connect(members)
	next.Connect(nextMembers)
	if used := c.shrinkGroup.Swap(next); used != nil {
		used.Close()
	}
	return c.job.newComm(group), nil
}

// attendee is what a rank answers to a roll call.
type attendee struct {
	Peer        int32
	Group, Next transport.GroupID
}

// The tags of a roll call.
const (
	tagPresent = iota
	tagPropose
	tagCommit
)

// callRoll returns the same list of answers on every rank that lives to see it, and closes the channel.
//
// The lowest rank that is not gone leads. It proposes a list to all and then commits it, highest rank first.
// So if it dies, either no rank has committed, or its successor holds the proposal and repeats it.
// A rank that has committed closes the channel, and is gone as far as later leaders care.
func callRoll(ctx context.Context, group *transport.Group, channel *transport.Channel, mine attendee) ([]attendee, error) {
	defer channel.Close()
	var proposal []attendee
	for leader := range group.Rank() {
		err := channel.Send(ctx, bufferOf([]attendee{mine}), leader, tagPresent, transport.Standard)
		for err == nil {
			var list []attendee
			var status Status
			if list, status, err = recvNew[attendee](ctx, channel, leader, AnyTag); err == nil {
				if status.Tag == tagCommit {
					return proposal, group.Evicted()
				}
				proposal = list
			}
		}
		if err := unlessGone(ctx, err); err != nil {
			return nil, err
		}
	}
	return leadRoll(ctx, group, channel, mine, proposal)
}

func leadRoll(ctx context.Context, group *transport.Group, channel *transport.Channel, mine attendee, proposal []attendee) ([]attendee, error) {
	answers, pending := make([]attendee, group.Size()), make([]Request, group.Size())
	for rank := group.Rank() + 1; rank < group.Size(); rank++ {
		pending[rank] = channel.Irecv(bufferOf(answers[rank:rank+1]), rank, tagPresent)
	}
	var followers []int
	for rank := group.Rank() + 1; rank < group.Size(); rank++ {
		if _, err := pending[rank].Wait(ctx); err == nil {
			followers = append(followers, rank)
		} else if err := unlessGone(ctx, err); err != nil {
			return nil, err
		}
	}
	// The ranks that have not answered may be calling the roll too, on the other side of a partition.
	if err := group.AwaitMajority(ctx); err != nil {
		return nil, err
	}
	if proposal == nil {
		proposal = []attendee{mine}
		failed := group.Failed()
		for _, rank := range followers {
			if _, dead := slices.BinarySearch(failed, rank); !dead {
				proposal = append(proposal, answers[rank])
			}
		}
	}
	for _, tag := range []int{tagPropose, tagCommit} {
		list := proposal
		if tag == tagCommit {
			list = nil
		}
		for _, rank := range slices.Backward(followers) {
			if err := unlessGone(ctx, channel.Send(ctx, bufferOf(list), rank, tag, transport.Synchronous)); err != nil {
				return nil, err
			}
		}
	}
	return proposal, group.Evicted()
}

// unlessGone drops an error that only says that the other rank has died or given up.
func unlessGone(ctx context.Context, err error) error {
	_, failed := errors.AsType[*RankFailedError](err)
	_, left := errors.AsType[*RankLeftError](err)
	if failed || left || errors.Is(err, ErrCut) {
		return ctx.Err()
	}
	return err
}
