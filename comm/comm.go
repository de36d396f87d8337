package comm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Values that stand in for a rank, a tag or a color. None is -1, so that an index gone wrong is an error.
const (
	AnySource = transport.AnySource // receive from any rank
	ProcNull  = transport.ProcNull  // send to or receive from nobody: succeeds at once
	AnyTag    = transport.AnyTag    // receive any tag
	Undefined = -5                  // the color of a rank that Split leaves out
)

// MaxTag is the largest tag. The smallest is 0.
const MaxTag = transport.MaxTag

// Comm is a numbered set of ranks. Its messages and collectives match those of no other.
type Comm struct {
	job      *job
	group    *transport.Group
	messages *transport.Channel
	collectives

	shrinkGroup       atomic.Pointer[transport.Group] // for the next Shrink; nil before the first
	closed, finalized atomic.Bool
}

// The lanes of a communicator's group.
const (
	laneMessages    = 0
	laneCollectives = transport.ShareLane
	laneShrink      = iota
	laneLastBarrier
	laneLastRollCall
	laneProtocol // for a package above this one, which serves its peers until all have finalized
	laneRetiring // for the same package, but it closes when this rank starts to finalize
)

func init() {
	private.Channel = func(c private.Comm) *transport.Channel { return c.(*Comm).group.Channel(laneProtocol) }
	private.RetiringChannel = func(c private.Comm) *transport.Channel { return c.(*Comm).group.Channel(laneRetiring) }
	private.BeginLoader = func(c private.Comm, waiting []int) func() {
		on, _ := c.(*Comm)
		return beginLoader(on, waiting)
	}
	private.NodeOf = func(c private.Comm) private.Node {
		j := c.(*Comm).job
		return private.Node{Job: j.endpoint.JobID(), Index: j.world.Node(j.world.Rank())}
	}
}

func (j *job) newComm(group *transport.Group) *Comm {
	c := &Comm{job: j, group: group, messages: group.Channel(laneMessages)}
	c.initCollectives()
	return c
}

// channelFor returns a channel that serves one call, under whose name the rank's status shows its waits.
func channelFor(call string, group *transport.Group, lane int) *transport.Channel {
	channel := group.Channel(lane)
	channel.NameCalls(func(int) string { return call })
	return channel
}

// Rank returns the caller's number, from 0 to Size()-1.
func (c *Comm) Rank() int { return c.group.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.group.Size() }

// Node returns the node that a rank is on, or Undefined if there is no such rank. The communicator's nodes
// are numbered from 0, in the order of their lowest ranks. Ranks on one node can share memory.
func (c *Comm) Node(rank int) int {
	if rank < 0 || rank >= c.Size() {
		return Undefined
	}
	return c.nodeOf(rank)
}

// Translate returns the number that a rank of c has in another communicator, if it is in both.
func (c *Comm) Translate(rank int, to *Comm) (int, bool) {
	if rank >= 0 && rank < c.Size() && to != nil {
		if translated, ok := to.group.RankOf(c.group.Peer(rank)); ok {
			return translated, true
		}
	}
	return Undefined, false
}

// Failed returns the ranks that this one knows to be dead, in rising order.
func (c *Comm) Failed() []int { return c.group.Failed() }

// Dup returns a new communicator with the same ranks. It is collective.
func (c *Comm) Dup(ctx context.Context) (*Comm, error) { return c.Split(ctx, 0, 0) }

// SplitShared returns the communicator of the ranks on the caller's node, in the same order. It is collective.
func (c *Comm) SplitShared(ctx context.Context) (*Comm, error) {
	return c.Split(ctx, c.Node(c.Rank()), 0)
}

// Split returns the communicator of the ranks that give the same color, ordered by key and then by rank.
// It is collective. A color is not negative, but for Undefined, which gives nil.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	type choice struct {
		color, key int
		member     transport.Member
	}
	group := c.job.endpoint.NewGroup()
	mine := choice{color, key, transport.Member{Peer: int32(c.group.Peer(c.Rank())), ID: group.ID()}}
	choices := make([]choice, c.Size())
	err := Allgather(ctx, c, []choice{mine}, choices)
	for rank, ch := range choices {
		if err == nil && ch.color < 0 && ch.color != Undefined {
			err = fmt.Errorf("rank %d gave the color %d, which must be Undefined or not negative", rank, ch.color)
		}
	}
	if err != nil || color == Undefined {
		group.Close()
		if err != nil {
			err = fmt.Errorf("making a communicator: %w", err)
		}
		return nil, err
	}
	choices = slices.DeleteFunc(choices, func(ch choice) bool { return ch.color != color })
	slices.SortStableFunc(choices, func(a, b choice) int { return cmp.Compare(a.key, b.key) })
	members := make([]transport.Member, len(choices))
	for rank, ch := range choices {
		members[rank] = ch.member
	}
	group.Connect(members)
	split := c.job.newComm(group)
	split.sequence.First = members[0]
	return split, nil
}
