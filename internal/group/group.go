// Package group is the set of ranks behind a communicator, as packages comm, win, rma and coll see it.
// It has the parts of the transport that are not public. Packages above comm get a communicator's group with private.Of.
package group

import (
	"context"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/spares"
	"github.com/onecopy-hpc/onecopy/transport"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// Group is a numbered set of ranks. It is safe for concurrent use.
type Group struct {
	*transport.Group
	Internals
	Spares   *spares.Pool // the same for all groups of a rank
	endpoint *transport.Endpoint
}

// Internals is the part of a transport.Group that is not public. It is implemented in transport/internals.go.
// A peer is a rank of the world, and a lane is a constant of package lane.
type Internals interface {
	Handlers
	Subarrays

	// NewTransportGroup and SetMembers are for Group.New and Group.Connect.
	NewTransportGroup() *transport.Group
	SetMembers(size int, member func(rank int) (peer int32, id uint64))
	// ID returns this rank's name for a group that has yet to be connected.
	ID() uint64
	// Close closes all of the group's channels, and waits for the functions from StartCall to return. It may be called again.
	Close()
	// Retire says that this rank will start operations only on the lanes to keep. Each other channel closes
	// once its sends are over, so that no peer waits on it in vain. Retiring the world retires every group.
	Retire(keep ...int)

	// Peer returns a member's rank in the world.
	Peer(rank int) int
	// RankOf returns a peer's rank in the group, if it is a member.
	RankOf(peer int) (int, bool)
	// WorldNode returns a member's node, as the world numbers its nodes.
	WorldNode(rank int) int
	// JobID returns a random number that all ranks of a job of several nodes share. It is 0 in a job of one node.
	JobID() uint32

	// NameCalls makes the rank's status page show an operation on a lane as the call that name gives for its tag,
	// and not as a send or receive. Operations that get "" are left out. Name must be quick, and must not call the transport.
	NameCalls(lane int, name func(tag int) string)
	// StatusPage brings the rank's status page up to date, and returns a copy. If the rank has ended, it returns the last page and false.
	StatusPage() (page status.Rank, open bool)
	// FailedRequest returns a request that has failed with err, for a caller whose own checks refuse to start one.
	FailedRequest(err error) transport.Request
	// AllDone is Request.Done for all of some active requests. No other list may have any of them.
	AllDone(requests []transport.Request) <-chan struct{}
	// StartCall returns a request that finishes with the error of run. The group runs such functions one after another,
	// on a goroutine of its own or on a caller's. Run must not panic, and must return soon after Close. A resumable run
	// never waits. It returns instead the request that it needs, and is called again once that has finished.
	StartCall(resumable bool, run func() (awaited transport.Request, err error)) transport.Request
	// TestWithoutPolling is Test for an active request, but neither polls nor yields.
	TestWithoutPolling(r transport.Request) (transport.Status, bool, error)
	// PollBriefly makes progress until done reports true, and reports false if that takes longer than backoff.ShortLimit.
	// It is for a change in shared memory. Done must be quick, and must not call the transport.
	PollBriefly(done func() bool) bool
	// DrainCalls returns nil once the functions that have been started so far have returned, or else the error of ctx.
	DrainCalls(ctx context.Context) error
	// SmallAllgather exchanges data through the collective slots, within the limits in package lane.
	// It copies each other member's send to that member's part of recv. It returns the set of members, a bit for each,
	// with which the caller has to exchange messages on lane.Collectives instead. See package shmcoll.
	// With wait it polls for the members that have yet to post, and may yield. Without, it polls for less than a microsecond.
	SmallAllgather(tag int, datatype elem.Datatype, send, recv []byte, wait bool) (byMessage uint32)
	// SendBuffered copies a message once, to this rank's send buffer in shared memory, and sends it to members on this node.
	// Each receives it like any other message, with one plain copy, and the sender has no more part in that.
	// The ranks must be distinct. SendBuffered reports false, and has sent nothing, if the message is empty or longer than
	// lane.MaxBuffered, a rank is on another node or grants no credit, or the buffer is full. It never sleeps.
	// With wait it polls briefly for room, which makes sense unless the receivers are waiting for the caller.
	SendBuffered(lane int, buf transport.Buffer, ranks []int, tag int, wait bool) bool
	// Oversubscribed reports whether this machine has more of the job's ranks than CPUs. All ranks of a node agree on that.
	Oversubscribed() bool

	// IsRunning reports whether a member's process is known to be at work, so that it will answer in the end.
	// For a member on another node, the first call only starts to find out.
	IsRunning(rank int) bool
	// ReportPeerLeft tells the launcher that a call fails because a live member has given up, where no message shows that.
	ReportPeerLeft(rank int)
	// Evicted returns an error that matches transport.ErrEvicted if the job goes on without this rank, and otherwise nil.
	// It does so before any local peer can take this rank for failed. To an evicted rank, all others seem dead.
	Evicted() error
	// AwaitMajority returns nil once this rank is known not to be on the losing side of a partition, and ErrEvicted if it is.
	// It waits only after some rank has become unreachable, until enough of the other nodes have answered or timed out.
	AwaitMajority(ctx context.Context) error
}

// World returns the group of all ranks of a job.
func World(endpoint *transport.Endpoint) *Group {
	return wrap(endpoint, endpoint.World(), new(spares.Pool))
}

func wrap(endpoint *transport.Endpoint, g *transport.Group, pool *spares.Pool) *Group {
	return &Group{Group: g, Internals: private.Of(g), Spares: pool, endpoint: endpoint}
}

// Member is one rank of a group.
type Member struct {
	Peer int32  // its rank in the world
	ID   uint64 // its name for the group
}

// New starts another group of the same job, and returns the caller's entry in that group.
// The members each do so, tell each other their entries, and then call Connect.
func (g *Group) New() (*Group, Member) {
	started := wrap(g.endpoint, g.NewTransportGroup(), g.Spares)
	return started, Member{Peer: int32(g.Peer(g.Rank())), ID: started.ID()}
}

// Connect gives a new group its members in the order of their ranks. The caller is among them.
func (g *Group) Connect(members []Member) {
	g.SetMembers(len(members), func(rank int) (int32, uint64) { return members[rank].Peer, members[rank].ID })
}

// Translate returns the rank that a member has in another group, if it is in both.
func (g *Group) Translate(rank int, to *Group) (int, bool) { return to.RankOf(g.Peer(rank)) }

// NamedChannel returns the channel on a lane, after a call of NameCalls.
func (g *Group) NamedChannel(lane int, name func(tag int) string) *transport.Channel {
	g.NameCalls(lane, name)
	return g.Channel(lane)
}

// Node identifies a node of a job, whatever the group.
type Node struct {
	Job   uint32 // 0 for a job of one node
	Index int    // as the world numbers its nodes
}

// OwnNode returns the caller's node.
func (g *Group) OwnNode() Node { return Node{Job: g.JobID(), Index: g.WorldNode(g.Rank())} }
