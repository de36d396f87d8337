// Package link says what the progress engine needs of a way to reach other ranks, and what such a link may call in turn.
//
// There are two links: shmlink within a node, and tcplink between nodes. To add a third, implement Network and
// give it to Set.Add in transport/open.go.
package link

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Link carries frames between this rank and some of its peers, in order and without loss.
// A link that finds a peer dead records that in the failure table.
//
// The caller holds the engine's lock, except where a method says otherwise. No method sleeps with the lock,
// though shmlink's Poll may spin while a sender finishes a copy.
type Link interface {
	// Start comes before all other calls but Shutdown and Close. The caller does not hold the lock.
	Start(Host) error
	// Serves reports whether the link can reach a peer.
	Serves(peer int) bool
	// Connect returns the writer of frames to a peer, and starts to connect if need be.
	// The credit is what the peer grants every sender, or 0 if that will come as a frame.
	Connect(peer int) (writer match.Writer, credit uint64)

	// Poll gives the sink the frames that have arrived, and reports whether anything has moved.
	// Once *done is not 0, the caller has what it waits for, and the link may leave frames that no receive expects.
	Poll(done *uint64) (moved bool)
	// Arm makes the next work for Poll wake the background goroutine. The caller must poll once more afterwards.
	Arm()
	// Disarm undoes Arm, because a caller is going to poll.
	Disarm()
	// Woken says that the link's descriptor has woken the background goroutine.
	Woken()

	// Tick is called a few times a second, for heartbeats and timeouts.
	Tick()
	// IsRunning reports whether a peer's process is known to be at work. It may start to find out for a later call.
	IsRunning(peer int) bool
	// Drop gives the sink all that an ended peer has sent, and ends the traffic with that peer for good.
	Drop(peer int)

	// Shutdown ends all traffic. No frame that is written afterwards reaches a peer.
	Shutdown()
	// Close follows Shutdown. It waits for the link's goroutines and frees its resources. The caller does not hold the lock.
	Close()
}

// Network is a Link to other nodes. Its reads and writes are system calls, and its peers do not share this rank's failure table.
type Network interface {
	Link

	// Buffered reports whether the link has gathered frames for Flush.
	Buffered() bool
	// Flush writes the gathered frames. It reports whether the kernel may hold some of them back until the next Poll.
	Flush() (needsPoll bool)

	// Announce tells the connected peers that a rank is dead. Peers that connect later are told then.
	Announce(dead int)
	// Reaches reports whether a peer has been heard from recently.
	Reaches(peer int) bool
	// AwaitEvictionNotices returns once the link has seen any notice of this rank's eviction that came while the process was stopped.
	// The caller does not hold the lock.
	AwaitEvictionNotices()

	// Leave tells the peers that this rank ends in good order.
	Leave()
	// HasLeft reports whether, after Leave, the link may be shut down without loss to a peer.
	HasLeft() bool
}

// Sink is what a link delivers frames to. The methods are those of match.Machine, which documents them.
type Sink interface {
	Receive(from int, f *match.Frame, payload []byte) error
	Continue(from int, data []byte) error
	PayloadRemaining(from int) int
	Destination(from int) []byte
	Filled(from, n int)
	Expects(peer int) bool

	SendFrame(peer int, f match.Frame)
	BaseCredit() uint64
	Fail(peer int, reason string)
	Finalized(peer int)
}

// Engine is the progress engine, for a link that has goroutines of its own.
type Engine interface {
	sync.Locker
	// Wake makes the background goroutine poll soon. The caller holds the lock.
	Wake()
}

// Host is all that a link may call.
type Host struct {
	Sink   Sink
	Engine Engine
	Wakeup Wakeup
}

// Wakeup is a link's entry in the epoll set on which the background goroutine sleeps.
type Wakeup struct {
	Epoll int   // the set's descriptor
	Link  int32 // the index of the link, which the engine gets back with an event
}

// Control adds or changes the link's descriptor, as epoll_ctl does.
func (w Wakeup) Control(op, fd int, events uint32) error {
	return unix.EpollCtl(w.Epoll, op, fd, &unix.EpollEvent{Events: events, Fd: w.Link})
}
