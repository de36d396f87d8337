// Package transport moves messages of bytes between the ranks of a job, with MPI's matching and ordering.
// Most programs use package comm, which adds types, collectives and joining a job.
//
// A rank's memory for unexpected messages stays within one budget, whatever the number of senders: they wait instead.
// Any program that would finish with no buffering at all finishes at any budget.
// A rank that waits sleeps, and transfers go on while it computes. Everything here is safe for concurrent use.
package transport

import (
	"errors"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/join"
	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmcoll"
)

// Endpoint is one rank of a job.
type Endpoint struct {
	// These do not change after Open.
	config     Config
	job        join.Job
	world      *Group
	stallLimit time.Duration // see backoff.StallLimit

	// The engine's lock guards the engine, all that it drives, and the fields below.
	engine    *progress.Engine
	budget    budget
	collSlots *shmcoll.Pool
	buffered  shmcoll.BufferedSender
	publisher publisher
	races     raceChecker
	packed    [maxFastSubarray]byte // a short message on its way from a ring to a subarray
}

// World returns the group of all ranks.
func (e *Endpoint) World() *Group { return e.world }

// Node returns the node of a rank of the world. Nodes are numbered from 0, in the order of their lowest ranks.
func (e *Endpoint) Node(peer int) int { return int(e.job.NodeOf[peer]) }

// leaveTimeout is how long Leave waits for a peer that is stopped. No live rank needs anything of this one by then.
const leaveTimeout = time.Second

// Leave closes the endpoint without counting as a failure. It is for when every live rank is known to have come to its end.
// For an evicted rank it is Close, and returns ErrEvicted.
func (e *Endpoint) Leave() error {
	engine, networks := e.engine, e.engine.Links.Networks
	for _, network := range networks {
		network.AwaitEvictionNotices()
	}
	engine.Lock()
	evicted := e.evictionError()
	if evicted == nil && !engine.IsShutDown() && len(networks) > 0 {
		engine.Detector.SetJobEnding()
		for _, network := range networks {
			network.Leave()
		}
	}
	// Closing a socket with unread input would discard its output, so the peers have to close first.
	stays := func(n link.Network) bool { return !n.HasLeft() }
	engine.PollUntil(backoff.ShortLimit, leaveTimeout, func() bool {
		return evicted != nil || engine.Machine.Flushed() && !slices.ContainsFunc(networks, stays)
	})
	engine.Unlock()
	if evicted != nil {
		return errors.Join(evicted, e.Close())
	}
	return e.end(failure.Left)
}

// Close ends this rank at once; to the others it has failed. Its unfinished operations end with ErrClosed.
// It may be called again.
func (e *Endpoint) Close() error { return e.end(failure.Failed) }

// end records this rank's final state, and frees all that the endpoint has.
func (e *Endpoint) end(state failure.State) error {
	engine := e.engine
	engine.Lock()
	if engine.IsShutDown() {
		engine.Unlock()
		return nil
	}
	race.Release()
	engine.Detector.RecordOwnEnd(state)
	engine.Shutdown()
	e.races.releaseFinished()
	engine.Unlock()
	engine.Close()
	return e.freeMemory()
}

func (e *Endpoint) freeMemory() error {
	e.budget.unmap()
	if e.job.Segment == nil {
		return nil
	}
	return e.job.Segment.Close()
}

// evictionError returns an error that matches ErrEvicted if this rank is evicted and has not closed. The caller holds the lock.
func (e *Endpoint) evictionError() error {
	if e.engine.IsShutDown() { // the failure table may be unmapped
		return nil
	}
	return e.engine.Detector.EvictionError()
}

// housekeeping is the endpoint's part in the engine's. The caller holds the lock.
func (e *Endpoint) housekeeping() {
	machine := e.engine.Machine
	machine.Trim(e.budget.release)
	e.publisher.publish(machine)
	machine.SetIdle(e.publisher.isIdle())
}
