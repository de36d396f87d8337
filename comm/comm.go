package comm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/coll"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Values that stand in for a rank, a tag or a color. None of them is -1, so that a rank that is off by one gives an error.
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
	groupField   // by which packages win and rma get group
	connectField // by which package collerr gets connect
	job          *job
	group        *group.Group
	messages     *transport.Channel
	collectives  coll.Sequence

	shrinkGroup       atomic.Pointer[group.Group] // for the next Shrink; nil before the first
	subsetTags        sync.Map                    // has the tag of each Subset that is running
	closed, finalized atomic.Bool
}

type (
	groupField   = private.Field[*group.Group]
	connectField = private.Method[func(*group.Group, []group.Member) *Comm]
)

func (j *job) newComm(g *group.Group) *Comm {
	c := &Comm{groupField: private.NewField(g), job: j, group: g, messages: g.Channel(lane.Messages)}
	c.connectField = private.NewMethod(c.connect)
	c.collectives.Init(g)
	return c
}

// channelFor returns the channel on a lane that serves only one call. The rank's status page shows waits on it as that call.
func channelFor(call string, g *group.Group, lane int) *transport.Channel {
	return g.NamedChannel(lane, func(int) string { return call })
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
	return c.collectives.Node(rank)
}

// Translate returns the number that a rank of c has in another communicator, if it is in both.
func (c *Comm) Translate(rank int, to *Comm) (int, bool) {
	if rank >= 0 && rank < c.Size() && to != nil {
		if translated, ok := c.group.Translate(rank, to.group); ok {
			return translated, true
		}
	}
	return Undefined, false
}

// Failed returns the ranks that this one knows to be dead, in rising order.
func (c *Comm) Failed() []int { return c.group.Failed() }

// Dup returns a new communicator with the same ranks. It is collective.
func (c *Comm) Dup(ctx context.Context) (*Comm, error) {
	g, member := c.group.New()
	ids, err := c.gatherIDs(ctx, member.ID)
	if err != nil {
		g.Close()
		return nil, fmt.Errorf("making a communicator: %w", err)
	}
	members := make([]group.Member, c.Size())
	for rank, id := range ids {
		members[rank] = group.Member{Peer: int32(c.group.Peer(rank)), ID: id}
	}
	return c.connect(g, members), nil
}

// gatherIDs returns every rank's id for a new group. Ranks that have made and closed the same communicators mostly have
// the same id. A large communicator checks for that first, with 16 bytes in each message.
func (c *Comm) gatherIDs(ctx context.Context, id uint64) ([]uint64, error) {
	ids := slices.Repeat([]uint64{id}, c.Size())
	if c.Size() > lane.MaxSlotMembers {
		extremes := []uint64{id, ^id}
		err := Allreduce(ctx, c, extremes, extremes, Max)
		if highest, lowest := extremes[0], ^extremes[1]; err != nil || highest == lowest {
			return ids, err
		}
	}
	return ids, Allgather(ctx, c, ids[c.Rank():][:1], ids)
}

// connect returns the communicator of a new group, given its members.
func (c *Comm) connect(g *group.Group, members []group.Member) *Comm {
	g.Connect(members)
	made := c.job.newComm(g)
	made.collectives.First = members[0]
	return made
}

// SplitShared returns the communicator of the ranks on the caller's node, in the same order. It is collective.
func (c *Comm) SplitShared(ctx context.Context) (*Comm, error) {
	return c.Split(ctx, c.Node(c.Rank()), 0)
}

// Split returns the communicator of the ranks that give the same color, ordered by key and then by rank.
// It is collective. A color must not be negative, except for Undefined, with which the caller gets nil.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	type choice struct {
		color, key int
		member     group.Member
	}
	g, member := c.group.New()
	mine := choice{color, key, member}
	choices := make([]choice, c.Size())
	err := Allgather(ctx, c, []choice{mine}, choices)
	for rank, ch := range choices {
		if err == nil && ch.color < 0 && ch.color != Undefined {
			err = fmt.Errorf("rank %d gave the color %d, which must be Undefined or not negative", rank, ch.color)
		}
	}
	if err != nil || color == Undefined {
		g.Close()
		if err != nil {
			err = fmt.Errorf("making a communicator: %w", err)
		}
		return nil, err
	}
	choices = slices.DeleteFunc(choices, func(ch choice) bool { return ch.color != color })
	slices.SortStableFunc(choices, func(a, b choice) int { return cmp.Compare(a.key, b.key) })
	members := make([]group.Member, len(choices))
	for rank, ch := range choices {
		members[rank] = ch.member
	}
	return c.connect(g, members), nil
}
