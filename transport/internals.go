package transport

import (
	"context"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmcoll"
)

// groupInternals is a Group with the methods that only packages comm, win and rma need.
// Package internal/group gets it through private.Of, and documents the methods in its interface Internals.
type groupInternals Group

func (g *groupInternals) NewTransportGroup() *Group {
	e := g.endpoint
	e.engine.Lock()
	defer e.engine.Unlock()
	group := e.engine.Machine.NewGroup()
	return e.newGroup(group, e.collSlots.Claim(group))
}

// ID has two halves. The low half names the group in frames, and no later group has the same.
// The high half is the group's collective slot, which later groups use again.
func (g *groupInternals) ID() uint64 { return uint64(g.slot)<<32 | uint64(g.group.ID()) }

func (g *groupInternals) SetMembers(size int, member func(rank int) (peer int32, id uint64)) {
	members, slots := make([]match.Member, size), make([]shmcoll.Slot, size)
	for rank := range members {
		peer, id := member(rank)
		members[rank] = match.Member{Peer: peer, ID: match.GroupID(id)}
		slots[rank] = shmcoll.Slot(id >> 32)
	}
	e := g.endpoint
	e.engine.Lock()
	defer e.engine.Unlock()
	g.group.Connect(members)
	g.slots = e.collSlots.Connect(g.group, func(rank int) shmcoll.Slot { return slots[rank] })
	if g.slots == nil {
		g.releaseSlot()
	}
}

func (g *groupInternals) releaseSlot() {
	g.endpoint.collSlots.Release(g.group, g.slot, g.slots)
	g.slot = shmcoll.NoSlot
}

func (g *groupInternals) Close() {
	e := g.endpoint
	e.engine.Lock()
	defer e.engine.Unlock()
	if !e.engine.IsShutDown() {
		g.group.Close()
		g.releaseSlot()
		e.races.releaseFinished()
	}
	_ = g.calls.Drain(context.Background()) // the calls need no peer in order to fail, and this context never ends
}

func (g *groupInternals) Retire(keep ...int) {
	g.endpoint.engine.Lock()
	defer g.endpoint.engine.Unlock()
	kept := make([]*match.Channel, len(keep))
	for i, lane := range keep {
		kept[i] = g.group.Channel(lane)
	}
	g.group.Retire(kept)
}

func (g *groupInternals) Peer(rank int) int { return int(g.group.Member(rank).Peer) }

func (g *groupInternals) RankOf(peer int) (int, bool) {
	g.endpoint.engine.Lock()
	defer g.endpoint.engine.Unlock()
	return g.group.RankOf(int32(peer))
}

func (g *groupInternals) WorldNode(rank int) int { return g.endpoint.Node(g.Peer(rank)) }

func (g *groupInternals) JobID() uint32 { return jobID(g.endpoint.job.Secret) }

func (g *groupInternals) NameCalls(lane int, name func(tag int) string) {
	g.endpoint.engine.Lock()
	defer g.endpoint.engine.Unlock()
	g.group.Channel(lane).SetNamer(name)
}

func (g *groupInternals) FailedRequest(err error) Request {
	e := g.endpoint
	e.engine.Lock()
	defer e.engine.Unlock()
	return e.request(e.engine.Machine.FinishedOp(nullStatus, err))
}

func (g *groupInternals) AllDone(requests []Request) <-chan struct{} {
	handles := make([]progress.Handle, len(requests))
	for i, r := range requests {
		handles[i] = r.handle
	}
	g.endpoint.engine.Lock()
	defer g.endpoint.engine.Unlock()
	return g.endpoint.engine.Done(handles...)
}

// callWork makes the function of StartCall a progress.Work.
type callWork func() (Request, error)

func (run callWork) Run() (progress.Handle, error) {
	awaited, err := run()
	return awaited.handle, err
}

func (g *groupInternals) StartCall(resumable bool, run func() (Request, error)) Request {
	e := g.endpoint
	e.engine.Lock()
	defer e.engine.Unlock()
	return e.request(g.calls.Start(progress.Call{Work: callWork(run), Resumable: resumable}))
}

func (g *groupInternals) TestWithoutPolling(r Request) (Status, bool, error) {
	e := g.endpoint
	e.engine.Lock()
	defer e.engine.Unlock()
	if !r.handle.IsDone() {
		return Status{}, false, nil
	}
	status, err := e.takeOutcome(r)
	return status, true, err
}

func (g *groupInternals) PollBriefly(done func() bool) bool {
	engine := g.endpoint.engine
	engine.Lock()
	defer engine.Unlock()
	return engine.PollUntil(backoff.ShortLimit, backoff.ShortLimit, done)
}

func (g *groupInternals) DrainCalls(ctx context.Context) error {
	g.endpoint.engine.Lock()
	defer g.endpoint.engine.Unlock()
	return g.calls.Drain(ctx)
}

func (g *groupInternals) SmallAllgather(tag int, datatype elem.Datatype, send, recv []byte, wait bool) (byMessage uint32) {
	if g.slots == nil {
		return 1<<g.group.Size() - 1 - 1<<g.group.Rank()
	}
	engine := g.endpoint.engine
	engine.Lock()
	byMessage = g.slots.Allgather(tag, datatype, send, recv, wait)
	engine.Unlock()
	return byMessage
}

func (g *groupInternals) SendBuffered(lane int, buf Buffer, ranks []int, tag int, wait bool) bool {
	e := g.endpoint
	e.engine.Lock()
	sent := e.buffered.Send(g.group.Channel(lane), buf, ranks, tag, wait)
	e.engine.Unlock()
	return sent
}

func (g *groupInternals) Oversubscribed() bool { return g.endpoint.job.RanksPerCPU > 1 }

func (g *groupInternals) IsRunning(rank int) bool {
	g.endpoint.engine.Lock()
	defer g.endpoint.engine.Unlock()
	return g.endpoint.isRunning(g.Peer(rank))
}

func (g *groupInternals) ReportPeerLeft(rank int) {
	if report := g.endpoint.config.OnPeerError; report != nil {
		report(g.Peer(rank), false)
	}
}

func (g *groupInternals) Evicted() error {
	e := g.endpoint
	// RMA asks at each lock. The ranks of one node evict each other only over a corrupted ring, so they are spared the engine's lock.
	if e.job.Listener == nil && !g.group.HasFailed(g.group.Rank()) {
		return nil
	}
	e.engine.Lock()
	defer e.engine.Unlock()
	return e.evictionError()
}

// majorityInterval is how often AwaitMajority counts the votes again.
const majorityInterval = 20 * time.Millisecond

func (g *groupInternals) AwaitMajority(ctx context.Context) error {
	e := g.endpoint
	for {
		e.engine.Lock()
		confirmed := e.engine.IsShutDown() || e.engine.Detector.ConfirmMajority()
		// The peers that make up the majority may have brought news of this rank's eviction, so that is checked afterwards.
		e.engine.PollOnce()
		evicted := e.evictionError()
		e.engine.Unlock()
		if confirmed || evicted != nil {
			return evicted
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(majorityInterval):
		}
	}
}
