// Package tcplink carries frames between ranks on different nodes. A pair of ranks has one connection, made on
// first use by goroutines of its own. After that the sockets are read and written, without blocking, by whoever
// holds the owner's lock.
package tcplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Owner is the rank that a mesh works for. The mesh's goroutines take its lock; all else is called with it held.
type Owner interface {
	sync.Locker
	// Lost says that a peer cannot be reached any more.
	Lost(peer int, cause error)
	// Left says that a peer has ended in good order.
	Left(peer int)
	// Heard passes on another rank's word that a peer has failed.
	Heard(peer int)
	// Stir says that there is work for the next poll.
	Stir()
}

// Config describes a rank's place in the job.
type Config struct {
	Identity
	Listener net.Listener
	Machine  *match.Machine
	Owner    Owner
	// Route returns a peer's node, and the addresses at which it may be reached, the likeliest first.
	Route func(peer int) (node int, addresses []netip.AddrPort)
	// Patience is the number of Rounds after which a silent peer is lost, or 0 for never.
	Patience int
}

// Mesh is a rank's TCP links.
type Mesh struct {
	Config
	epoll   int
	links   map[int]*link
	live    []*link            // connected
	dirty   []*link            // with bytes to write
	blocked int                // links whose sockets are full
	failed  []int              // what every peer is told
	proven  map[int]netip.Addr // by node: an address that has worked
	leaving bool

	input  []byte
	events [64]unix.EpollEvent
	head   match.Frame

	ctx     context.Context // ends the goroutines
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// The frames that links exchange among themselves.
const (
	kindPing     = match.FirstLinkKind + iota // are you there?
	kindPong                                  // yes
	kindObituary                              // rank ID has failed
	kindBye                                   // I end in good order
)

const inputSize = 64 * size.KiB

// Open returns a mesh that owns the listener, and takes connections once it is started.
func Open(config Config) (*Mesh, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating an epoll descriptor: %w", err)
	}
	m := &Mesh{Config: config, epoll: epoll, links: map[int]*link{}, proven: map[int]netip.Addr{}, input: make([]byte, inputSize)}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m, nil
}

// Start begins to take connections.
func (m *Mesh) Start() { m.workers.Go(m.accept) }

// Descriptor returns a descriptor that is readable while Poll has work.
func (m *Mesh) Descriptor() int { return m.epoll }

// Link returns the link to a peer. It takes no frames until it is connected.
func (m *Mesh) Link(peer int) match.Link {
	l := m.link(peer)
	if l.state == idle {
		ctx, cancel := context.WithCancel(m.ctx)
		l.state, l.stopDialling, l.dialled = dialling, cancel, ctx.Done()
		node, addresses := m.Route(peer)
		proven := m.proven[node]
		m.workers.Go(func() { m.dial(ctx, l, node, addresses, proven) })
	}
	return l
}

// AwaitLink connects to a peer, and returns once that has succeeded or failed, or ctx has ended. Call it without the lock.
func (m *Mesh) AwaitLink(ctx context.Context, peer int) {
	var dialled <-chan struct{}
	m.locked(func() { m.Link(peer); dialled = m.links[peer].dialled })
	if dialled != nil {
		select {
		case <-dialled:
		case <-ctx.Done():
		}
	}
}

func (m *Mesh) link(peer int) *link {
	if m.links[peer] == nil {
		m.links[peer] = &link{mesh: m, peer: peer, fd: -1}
	}
	return m.links[peer]
}

// attach puts a connection to use, or closes it if the link has no use for it any more.
func (m *Mesh) attach(l *link, fd int) {
	if l.state == connected || l.state == ended {
		_ = unix.Close(fd)
		return
	}
	l.hangUp()
	l.state, l.fd, l.heard = connected, fd, true
	m.live = append(m.live, l)
	if err := l.watch(unix.EPOLL_CTL_ADD, unix.EPOLLIN); err != nil {
		l.lose(err)
		return
	}
	m.Machine.Emit(l.peer, match.Frame{Kind: match.Grant, Size: m.Machine.BaseCredit()})
	for _, dead := range m.failed {
		m.Machine.Emit(l.peer, match.Frame{Kind: kindObituary, ID: uint64(dead)})
	}
	if m.leaving {
		m.Machine.Emit(l.peer, match.Frame{Kind: kindBye})
	}
	m.Owner.Stir()
}

// directReads is the number of links up to which reading each costs no more than asking epoll first.
const directReads = 2

// Poll gives the machine what has arrived, and reports whether anything has moved.
func (m *Mesh) Poll() (moved bool) {
	if len(m.live) <= directReads && m.blocked == 0 {
		for i := len(m.live) - 1; i >= 0; i-- {
			moved = m.live[i].read() || moved
		}
		return moved
	}
	ready := epollPeek(m.epoll, m.events[:])
	for _, event := range m.events[:ready] {
		l := m.links[int(event.Fd)]
		if event.Events&unix.EPOLLOUT != 0 && l.state == connected {
			l.setBlocked(false)
			l.markDirty()
		}
		if event.Events&^unix.EPOLLOUT != 0 && l.state == connected {
			l.read()
		}
	}
	return ready > 0
}

// Dirty reports whether Flush has anything to do.
func (m *Mesh) Dirty() bool { return len(m.dirty) > 0 }

// Flush writes the small frames that links have gathered.
func (m *Mesh) Flush() {
	for _, l := range m.dirty {
		l.isDirty = false
		l.flush(nil)
	}
	m.dirty = m.dirty[:0]
}

// Announce tells every peer, now and on connecting, that a rank has failed. That rank is told too, in case it lives.
func (m *Mesh) Announce(dead int) {
	m.failed = append(m.failed, dead)
	for _, l := range m.live {
		m.Machine.Emit(l.peer, match.Frame{Kind: kindObituary, ID: uint64(dead)})
	}
}

// Drop reads what a peer has sent so far, and ends its link for good.
func (m *Mesh) Drop(peer int) {
	l := m.link(peer)
	// No more than a socket can hold, in case the peer lives and keeps sending.
	for range 16 * size.MiB / inputSize {
		if l.state != connected || !l.read() {
			break
		}
	}
	l.flush(nil)
	l.end()
}

// ErrSilent is the cause of losing a peer that does not answer.
var ErrSilent = errors.New("it does not answer")

// Round asks after quiet peers and gives up on silent ones. Silence is counted in rounds and not by the clock,
// so a rank that was itself stopped does not blame the others.
func (m *Mesh) Round() {
	for _, l := range m.links {
		if l.silence++; l.heard {
			l.heard, l.silence = false, 0
		}
		if len(l.output) == 0 && cap(l.output) > keptOutput {
			l.output = nil
		}
		switch {
		case l.state == ended || m.Patience == 0:
		case l.silence >= m.Patience && l.dialError != nil && l.state == dialling:
			l.lose(fmt.Errorf("%w: %w", ErrSilent, l.dialError))
		case l.silence >= m.Patience:
			m.Owner.Lost(l.peer, ErrSilent)
		case l.silence == max(m.Patience/4, 1) && l.state == connected:
			m.Machine.Emit(l.peer, match.Frame{Kind: kindPing})
		}
	}
}

// SayBye tells the peers that this rank ends in good order. They answer by closing their ends.
func (m *Mesh) SayBye() {
	m.leaving = true
	for _, l := range m.live {
		m.Machine.Emit(l.peer, match.Frame{Kind: kindBye})
	}
}

// Connected reports whether any connection is open.
func (m *Mesh) Connected() bool { return len(m.live) > 0 }

// Close ends all links. Call Wait afterwards, without the lock.
func (m *Mesh) Close() {
	m.stop()
	_ = m.Listener.Close()
	for _, l := range m.links {
		l.flush(nil)
		l.end()
	}
	m.dirty = nil
	_ = unix.Close(m.epoll)
}

// Wait waits for the goroutines of a closed mesh.
func (m *Mesh) Wait() { m.workers.Wait() }
