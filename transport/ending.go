package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// A death must reach every rank, also those that never talked to the dead one, without all watching all:
//
//   - On a node, the ranks patrol each other, and one's finding stands in the segment for all.
//   - Each rank keeps a connection to the next live one, if that is on another node, which closes a ring round the job.
//   - A rank that learns of a failure, in whichever way, passes it on over all its connections.

// ErrEvicted is the outcome of every operation of a rank that the job goes on without, though it runs: it was stopped or
// cut off for longer than the peer timeout, or a connection of its broke.
var ErrEvicted = errors.New("this rank is evicted from the job")

func (e *Endpoint) evictionError() error {
	reason := cmp.Or(e.peers.Reason(e.rank), "the other ranks have given it up for dead")
	return fmt.Errorf("%w: %s", ErrEvicted, reason)
}

// handleEnded tells the machine of the peers that have ended, after the last of what they sent.
func (e *Endpoint) handleEnded() {
	ended, evicted := e.peers.TakeEnded()
	if evicted {
		e.node.StopWriting()
		e.machine.Evict(e.evictionError())
	}
	// All the news goes out before any link is dropped, so that each evicted rank hears of itself.
	e.announceEvictions()
	for _, peer := range ended {
		if e.isLocal(peer) {
			e.node.Drain(e.machine, peer)
		} else {
			e.mesh.Drop(peer)
		}
		if e.peers.State(peer) == failure.Left && !evicted {
			e.machine.Finalized(peer)
		} else {
			e.machine.Fail(peer, e.peers.Reason(peer))
		}
	}
	e.watchSuccessor()
	if !e.peers.JobEnding() {
		e.machine.SubscribeToClose() // others may give up a collective over this
	}
}

// announceEvictions passes deaths on to the other nodes. That of an unreachable rank waits until this side is known to have
// the majority, or else a host that is cut off would evict the ranks that are to go on without it.
func (e *Endpoint) announceEvictions() {
	if e.mesh == nil {
		return
	}
	if e.peers.AwaitsMajority() && !e.peers.Evicted() && e.hasMajority() {
		e.peers.Outvote()
	}
	for _, peer := range e.peers.TakeEvictions() {
		e.mesh.Announce(peer)
	}
}

// ringPatience is how long joining waits for the ring. A call that takes longer goes on, under the peer timeout.
const ringPatience = 2 * time.Second

// closeRing connects to the next rank while that is sure to live. Of a dead one's addresses, one that refuses
// may be another host's, and one that leads nowhere never answers, so its death would pass for silence.
func (e *Endpoint) closeRing(ctx context.Context) {
	if next := (e.rank + 1) % len(e.nodeOf); !e.isLocal(next) {
		ctx, cancel := context.WithTimeout(ctx, ringPatience)
		defer cancel()
		e.mesh.AwaitLink(ctx, next)
	}
}

func (e *Endpoint) watchSuccessor() {
	if e.mesh == nil || e.peers.JobEnding() {
		return
	}
	if next := e.peers.NextAlive(); !e.isLocal(next) {
		e.mesh.Link(next)
	}
}

// checkAround calls all the ranks on the node of one that has timed out. So a dead host costs two timeouts, and not one for each rank.
func (e *Endpoint) checkAround(silent int) {
	for peer, node := range e.nodeOf {
		if node == e.nodeOf[silent] && e.peers.State(peer) == failure.Alive {
			e.mesh.Link(peer)
		}
	}
}

// callUnreachedNodes calls one live rank on each node from which nothing has come lately, and returns the other nodes.
func (e *Endpoint) callUnreachedNodes() (reached map[int32]bool) {
	reached = map[int32]bool{e.nodeOf[e.rank]: true}
	for peer, node := range e.nodeOf {
		reached[node] = reached[node] || e.mesh.Reaches(peer)
	}
	called := maps.Clone(reached)
	for peer, node := range e.nodeOf {
		if !called[node] && e.peers.State(peer) == failure.Alive {
			called[node] = true
			e.mesh.Link(peer)
		}
	}
	return reached
}

// Evicted returns an error that matches ErrEvicted if the job goes on without this rank, and otherwise nil.
func (g *Group) Evicted() error {
	e := g.endpoint
	e.lock()
	defer e.unlock()
	e.pollOnce()
	if e.closed || !e.peers.Evicted() {
		return nil
	}
	return e.evictionError()
}

// IsEvicted reports whether this node knows that the job goes on without this rank. It is true before any neighbour
// can take this rank for failed, and so before this rank's own operations fail.
func (c *Channel) IsEvicted() bool {
	e := c.endpoint
	if e.mesh == nil { // the ranks of one node never give each other up
		return false
	}
	e.lock()
	defer e.unlock()
	return !e.closed && e.peers.Evicted()
}

// majorityPoll is how often AwaitMajority counts again.
const majorityPoll = 20 * time.Millisecond

// AwaitMajority returns nil once this rank is known not to be on the losing side of a partition, and ErrEvicted if it is.
// It waits only after some rank has become unreachable, until enough of the job's other nodes have answered or timed out.
func (g *Group) AwaitMajority(ctx context.Context) error {
	for {
		// An eviction may come with the majority of the others, so it is checked afterwards.
		settled := g.endpoint.majorityIsSettled()
		if err := g.Evicted(); settled || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(majorityPoll):
		}
	}
}

func (e *Endpoint) majorityIsSettled() bool {
	e.lock()
	defer e.unlock()
	return e.closed || e.hasMajority()
}

// hasMajority reports whether this rank is known not to be on the losing side of a partition.
// It calls the nodes from which it has not heard, so that a later call knows more.
func (e *Endpoint) hasMajority() bool {
	if !e.peers.MayBePartitioned() {
		return true
	}
	reached := e.callUnreachedNodes()
	return e.peers.HasMajority(func(peer int) bool { return reached[e.nodeOf[peer]] })
}
