// Package transport moves messages of bytes between the ranks of a job, with MPI's matching and ordering.
// Most programs use package comm, which adds types, collectives and joining a job.
//
// A rank's memory for messages that it has not asked for stays within one budget, whatever the number of
// senders: they wait instead. Any program that would finish with no buffering at all finishes at any budget.
// A rank that waits sleeps, and transfers go on while it computes. Everything here is safe for concurrent use.
package transport

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
	"github.com/onecopy-hpc/onecopy/transport/internal/tcplink"
)

// Endpoint is one rank of a job.
type Endpoint struct {
	// These do not change after Open.
	rank     int
	nodeOf   []int32 // by peer
	world    *Group
	crowding int  // ranks to a processor, rounded up
	cohabit  bool // other ranks may be goroutines of this process
	segment  *shm.Segment
	budget   []byte
	alarm    *alarm
	stopped  chan struct{} // closed when the background goroutine has ended

	peers *failure.Table // mu guards it, but for the methods that it exempts

	// mu guards all the rest. A caller that waits holds it while it polls, and lets go when contenders is not 0.
	mu         sync.Mutex
	contenders atomic.Int32
	machine    *match.Machine
	node       *shmlink.Node
	mesh       *tcplink.Mesh // nil in a job of one node
	closed     bool
	publisher  publisher
	races      raceChecker
	waiting
}

func (e *Endpoint) lock() {
	if !e.mu.TryLock() {
		e.contend()
	}
}

func (e *Endpoint) contend() {
	e.contenders.Add(1)
	e.mu.Lock()
	e.contenders.Add(-1)
}

func (e *Endpoint) unlock() {
	if e.mesh != nil {
		e.flush()
	}
	e.mu.Unlock()
}

// World returns the group of all ranks.
func (e *Endpoint) World() *Group { return e.world }

// Node returns the node of a rank of the world. Nodes are numbered from 0, in the order of their lowest ranks.
func (e *Endpoint) Node(peer int) int { return int(e.nodeOf[peer]) }

func (e *Endpoint) isLocal(peer int) bool { return e.nodeOf[peer] == e.nodeOf[e.rank] }

func (e *Endpoint) connect(peer int) (match.Writer, uint64) {
	if e.isLocal(peer) {
		return e.node.Link(peer)
	}
	return e.mesh.Link(peer), 0
}

// leavePatience is how long Leave waits for a peer that is stopped. No live rank needs anything of this one by then.
const leavePatience = time.Second

// Leave closes the endpoint without counting as a failure. It is for when every live rank is known to have come to its end.
// For an evicted rank it is Close, and returns ErrEvicted.
func (e *Endpoint) Leave() error {
	if e.mesh != nil {
		e.mesh.AwaitEvictionNotices() // a rank that has just resumed may not have seen its notice yet
	}
	e.lock()
	if !e.closed && e.peers.Evicted() {
		err := e.evictionError()
		e.unlock()
		return errors.Join(err, e.Close())
	}
	if e.mesh != nil && !e.closed {
		e.peers.SetJobEnding()
		e.mesh.SayBye()
	}
	// Closing a socket with unread input would discard its output, so the peers close first.
	for start := time.Now(); !e.closed && time.Since(start) < leavePatience; {
		if e.pollOnce(); e.machine.Flushed() && (e.mesh == nil || !e.mesh.Busy()) {
			break
		}
		if time.Since(start) < pollFor {
			e.stepAside(true)
			continue
		}
		e.unlock()
		time.Sleep(time.Millisecond)
		e.lock()
	}
	e.unlock()
	return e.end(failure.Left)
}

// Close ends this rank at once; to the others it has failed. Its unfinished operations end with ErrClosed.
// It may be called again.
func (e *Endpoint) Close() error { return e.end(failure.Failed) }

func (e *Endpoint) end(state failure.State) error {
	e.lock()
	if e.closed {
		e.unlock()
		return nil
	}
	e.closed = true
	race.Release()
	// The links end first, so that peers see a death and not the withdrawals that closing the machine makes.
	e.peers.Record(e.rank, state, "")
	e.node.StopWriting()
	if e.mesh != nil {
		if state == failure.Failed {
			e.mesh.Announce(e.rank)
		}
		e.mesh.Close()
	}
	e.machine.Close()
	e.races.releaseFinished()
	e.unlock()
	e.alarm.close()
	<-e.stopped
	if e.mesh != nil {
		e.mesh.Wait()
	}
	return e.release()
}

// release frees what Open has taken so far.
func (e *Endpoint) release() error {
	if e.node != nil {
		e.node.Close()
	}
	if e.budget != nil {
		_ = unix.Munmap(e.budget)
	}
	if e.segment != nil {
		return e.segment.Close()
	}
	return nil
}

// releasePages returns to the system the whole pages within a range of the budget.
func (e *Endpoint) releasePages(offset, length int) {
	page := os.Getpagesize()
	if start, end := (offset+page-1)/page*page, (offset+length)/page*page; start < end {
		_ = unix.Madvise(e.budget[start:end], unix.MADV_DONTNEED)
	}
}
