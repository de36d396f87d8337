// Package tcplink carries frames between ranks on different nodes. A pair of ranks has one connection, made on
// first use by goroutines of its own. After that the sockets are read and written, without blocking, by whoever
// holds the owner's lock.
package tcplink

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	linkapi "github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Config describes a rank's place in the job.
type Config struct {
	tcpconn.Identity
	Listener net.Listener
	Peers    *failure.Table
	// Route returns a peer's node, and the addresses at which it may be reached, the likeliest first.
	Route func(peer int) (node int, addresses []netip.AddrPort)
	// Timeout is the silence after which a peer is evicted, or 0 for never.
	Timeout time.Duration
	// RoundInterval is how often the owner calls Tick.
	RoundInterval time.Duration
}

// Mesh is a rank's TCP links.
type Mesh struct {
	Config
	host    linkapi.Host
	armed   bool
	greeter *greeter
	epoll   int
	links   map[int]*link
	live    []*link            // connected
	dirty   []*link            // with bytes to write
	blocked int                // links whose sockets are full
	proven  map[int]netip.Addr // by node: an address that has worked
	leaving bool

	schedule  schedule
	round     int       // counts the calls of Tick
	roundTime time.Time // of the latest
	keptAt    int       // the latest round in which this rank kept its place over a peer, after their connection broke
	shortage  shortage
	suspicion

	input  []byte
	events [64]unix.EpollEvent
	head   match.Frame

	ctx     context.Context // ends the goroutines
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// never stands for the round of something that has not happened.
const never = -1

// The frames that links exchange among themselves.
const (
	kindPing       = match.FirstLinkKind + iota // are you there?
	kindPong                                    // yes
	kindPeerFailed                              // rank ID is dead, in the state Size
	kindBye                                     // I end in good order
)

const inputSize = 64 * size.KiB

// Open returns a mesh that owns the listener, and takes connections once it is started.
func Open(config Config) (*Mesh, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating an epoll descriptor: %w", err)
	}
	greeter, err := newGreeter(config.Listener, config.greeting(config.Rank), config.evictionNotice(config.Rank))
	if err != nil {
		_ = unix.Close(epoll)
		return nil, fmt.Errorf("setting up this rank's port: %w", err)
	}
	m := &Mesh{
		Config: config, greeter: greeter, epoll: epoll, links: map[int]*link{}, proven: map[int]netip.Addr{}, input: make([]byte, inputSize),
		schedule: newSchedule(config.Timeout, config.RoundInterval), suspicion: suspicion{suspectedAt: never}, keptAt: never,
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	return m, nil
}

// Start begins to take connections.
func (m *Mesh) Start(host linkapi.Host) error {
	m.host = host
	m.roundTime = time.Now()
	m.checkedAt = m.roundTime
	m.workers.Go(m.accept)
	m.workers.Go(func() {
		m.greeter.run(func() {
			m.locked(func() { m.Peers.Record(m.Rank, failure.Failed, "it was stopped for longer than the peer timeout") })
		})
	})
	return host.Wakeup.Control(unix.EPOLL_CTL_ADD, m.epoll, unix.EPOLLONESHOT)
}

// Arm lets the next packet end one sleep of the background goroutine. While the mesh is not armed, a packet wakes no thread.
func (m *Mesh) Arm() { m.setArmed(true, unix.EPOLLIN) }

// Disarm undoes Arm.
func (m *Mesh) Disarm() { m.setArmed(false, 0) }

// Woken notes that the kernel has disarmed the mesh, as EPOLLONESHOT asks.
func (m *Mesh) Woken() { m.armed = false }

func (m *Mesh) setArmed(armed bool, events uint32) {
	if armed != m.armed {
		m.armed = armed
		_ = m.host.Wakeup.Control(unix.EPOLL_CTL_MOD, m.epoll, events|unix.EPOLLONESHOT) // changing an entry cannot fail
	}
}

// Serves reports whether a peer is on another node.
func (m *Mesh) Serves(peer int) bool { return m.nodeOf(peer) != m.nodeOf(m.Rank) }

func (m *Mesh) nodeOf(peer int) int {
	node, _ := m.Route(peer)
	return node
}

// Connect returns the link to a peer. It takes no frames until it is connected.
func (m *Mesh) Connect(peer int) (match.Writer, uint64) {
	l := m.link(peer)
	if l.state == idle {
		l.startDialling(dialling)
	}
	return l, 0
}

// AwaitLink connects to a peer, and returns once that has succeeded or failed, or ctx has ended. Call it without the lock.
func (m *Mesh) AwaitLink(ctx context.Context, peer int) {
	var dialled <-chan struct{}
	m.locked(func() { m.Connect(peer); dialled = m.links[peer].dialled })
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
func (m *Mesh) attach(l *link, fd int, address netip.Addr) {
	if l.state != idle && l.state != dialling {
		_ = unix.Close(fd)
		return
	}
	l.hangUp()
	l.state, l.fd, l.address, l.heard, l.dialError = connected, fd, address, true, nil
	m.live, m.shortage = append(m.live, l), shortage{}
	if err := l.watch(unix.EPOLL_CTL_ADD, unix.EPOLLIN); err != nil {
		l.disconnect(err)
		return
	}
	m.host.Sink.SendFrame(l.peer, match.Frame{Kind: match.Grant, Size: m.host.Sink.BaseCredit()})
	for _, peer := range m.Peers.Handled() {
		if m.Peers.State(peer).Evicts() {
			l.announce(peer)
		}
	}
	if m.leaving {
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindBye})
	}
	m.host.Engine.Wake()
}

// directReads is the number of links up to which reading each costs no more than asking epoll first.
const directReads = 2

// Poll gives the machine what has arrived, and reports whether anything has moved.
func (m *Mesh) Poll(*uint64) (moved bool) {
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

// Buffered reports whether Flush has anything to do.
func (m *Mesh) Buffered() bool { return len(m.dirty) > 0 }

// Flush writes the small frames that links have gathered.
func (m *Mesh) Flush() {
	for _, l := range m.dirty {
		l.isDirty = false
		l.flush(nil)
	}
	m.dirty = m.dirty[:0]
}

// Announce tells every connected peer that a rank is dead; those that connect later are told then.
// The dead rank is told too, in case it runs.
func (m *Mesh) Announce(dead int) {
	for _, l := range m.live {
		l.announce(dead)
	}
}

func (l *link) announce(dead int) {
	m := l.mesh
	m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindPeerFailed, ID: uint64(dead), Size: uint64(m.Peers.State(dead))})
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
	if m.Peers.State(peer).MayRun() {
		m.suspectPartition()
	}
}

// Leave tells the peers that this rank ends in good order. They answer by closing their ends.
func (m *Mesh) Leave() {
	m.leaving = true
	for _, l := range m.live {
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindBye})
	}
}

// HasLeft reports whether all connections are closed, and no peer has yet to be told of its eviction.
func (m *Mesh) HasLeft() bool {
	return len(m.live) == 0 && (m.evicting == 0 || time.Since(m.evictingSince) >= evictAtLeastFor)
}

// Shutdown ends all links.
func (m *Mesh) Shutdown() {
	m.stop()
	m.greeter.stop()
	for _, l := range m.links {
		l.flush(nil)
		l.end()
	}
	m.dirty = nil
	_ = unix.Close(m.epoll)
}

// Close waits for the goroutines of a mesh that is shut down, and frees its port.
func (m *Mesh) Close() {
	m.workers.Wait()
	m.greeter.close()
}
