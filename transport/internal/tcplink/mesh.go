// Package tcplink carries frames between ranks on different nodes. It implements link.Network.
//
// A pair of ranks has at most one TCP connection, which background goroutines set up on first use (dial.go, accept.go).
// After that, whichever goroutine holds the engine's lock reads and writes the socket, without blocking (stream.go).
// state.go has the states of a link. Failures are detected from silence (liveness.go) and from a closed port (refused.go).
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
	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Config describes a rank and how it reaches its peers. It does not change after Open.
type Config struct {
	tcpconn.Identity
	Listener net.Listener   // this rank's port, which Open takes over
	Peers    *failure.Table // where the mesh records what it finds out about peers
	NodeOf   []int32        // by rank
	// Addresses returns the addresses at which a peer may be reached, the likeliest first.
	Addresses func(peer int) []netip.AddrPort
	// Timeout is the silence after which a peer is evicted, or 0 for never.
	Timeout time.Duration
	// TickInterval is how often the engine calls Tick.
	TickInterval time.Duration
}

// Mesh is the set of a rank's TCP links. The engine's lock guards the fields from links on.
// The caller of a method holds that lock, unless the method's comment or link.Network says otherwise.
type Mesh struct {
	Config
	host     link.Host
	listener *listener
	epoll    int // the epoll set of the connected links' sockets
	schedule schedule

	ctx     context.Context // ends with Shutdown, which stops the workers
	cancel  context.CancelFunc
	workers sync.WaitGroup // the goroutines that accept, dial and notify

	links       map[int]*peerLink // by peer, made on first use
	connected   []*peerLink       // the links in the state connected
	dirty       []*peerLink       // the links that have output for Flush
	burst       burst
	blocked     int                  // the number of links whose sockets are full
	nodeAddress map[int32]netip.Addr // by node: an address at which a dial has succeeded
	armed       bool                 // the next event in the epoll set wakes the engine's background goroutine
	leaving     bool                 // Leave has been called

	ticks        int       // counts the calls of Tick
	lastTick     time.Time // when Tick last ran
	arbitratedAt int       // the latest tick at which arbitrate evicted a peer, or never
	fdShortage   fdShortage
	refusalState

	// These are the buffers of Poll, which all links share.
	input  []byte
	events [64]unix.EpollEvent
	frame  match.Frame
}

// never stands for the tick of an event that has not happened.
const never = -1

const inputSize = 64 * size.KiB

// Open returns a mesh that accepts connections once it has been started.
func Open(config Config) (*Mesh, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating an epoll descriptor: %w", err)
	}
	listener, err := newListener(config.Listener, config.banner(config.Rank), config.evictionNotice(config.Rank))
	if err != nil {
		_ = unix.Close(epoll)
		return nil, fmt.Errorf("setting up this rank's port: %w", err)
	}
	m := &Mesh{
		Config: config, listener: listener, epoll: epoll, schedule: newSchedule(config.Timeout, config.TickInterval),
		links: map[int]*peerLink{}, nodeAddress: map[int32]netip.Addr{}, input: make([]byte, inputSize),
		arbitratedAt: never, refusalState: refusalState{suspectedAt: never},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m, nil
}

// Start implements link.Link. It starts the accept thread and the accept loop, and nests the mesh's epoll set in the engine's.
func (m *Mesh) Start(host link.Host) error {
	m.host = host
	m.lastTick = time.Now()
	m.pauseCheckTime = m.lastTick
	m.workers.Go(func() { tcpconn.Serve(m.ctx, &m.Identity, m.listener.accept, m.handleRequest) })
	m.workers.Go(func() { m.listener.run(m.onEvictionNotice) })
	return host.Wakeup.Control(unix.EPOLL_CTL_ADD, m.epoll, unix.EPOLLONESHOT)
}

// onEvictionNotice runs in the accept thread, without the engine's lock.
func (m *Mesh) onEvictionNotice() {
	m.withLock(func() { m.Peers.Record(m.Rank, failure.Failed, "it was stopped for longer than the peer timeout") })
}

// withLock takes the engine's lock, which the caller does not hold, and runs fn. After Shutdown it returns false instead.
func (m *Mesh) withLock(fn func()) bool {
	m.host.Engine.Lock()
	defer m.host.Engine.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	fn()
	return true
}

// Arm implements link.Link. While the mesh is not armed, an arriving packet wakes no thread.
func (m *Mesh) Arm() { m.setArmed(true, unix.EPOLLIN) }

// Disarm implements link.Link.
func (m *Mesh) Disarm() { m.setArmed(false, 0) }

// Woken implements link.Link. The kernel has already disarmed the entry, because of EPOLLONESHOT.
func (m *Mesh) Woken() { m.armed = false }

func (m *Mesh) setArmed(armed bool, events uint32) {
	if armed != m.armed {
		m.armed = armed
		_ = m.host.Wakeup.Control(unix.EPOLL_CTL_MOD, m.epoll, events|unix.EPOLLONESHOT) // changing an entry cannot fail
	}
}

// Serves reports whether a peer is on another node.
func (m *Mesh) Serves(peer int) bool { return m.NodeOf[peer] != m.NodeOf[m.Rank] }

// Connect implements link.Link. The writer takes no frames until the connection is made, and the credit arrives as a frame.
func (m *Mesh) Connect(peer int) (match.Writer, uint64) {
	l := m.linkTo(peer)
	if l.state == idle {
		l.startDial(dialing, requestUse)
	}
	return l, 0
}

// AwaitLink connects to a peer, and returns once that has succeeded or failed, or ctx has ended.
// The caller does not hold the engine's lock.
func (m *Mesh) AwaitLink(ctx context.Context, peer int) {
	var dialDone <-chan struct{}
	m.withLock(func() {
		m.Connect(peer)
		dialDone = m.links[peer].dialDone
	})
	if dialDone != nil {
		select {
		case <-dialDone:
		case <-ctx.Done():
		}
	}
}

func (m *Mesh) linkTo(peer int) *peerLink {
	if m.links[peer] == nil {
		m.links[peer] = &peerLink{mesh: m, peer: peer, undecidedAt: never, fd: -1}
	}
	return m.links[peer]
}

// maxLinksWithoutEpoll is the number of links up to which reading every socket costs no more than asking epoll first.
const maxLinksWithoutEpoll = 2

// Poll implements link.Link. It reads once from each socket that has data.
func (m *Mesh) Poll(*uint64) (moved bool) {
	m.burst.end()
	if len(m.connected) <= maxLinksWithoutEpoll && m.blocked == 0 {
		// The loop runs backwards, because read may remove its link from the slice.
		for i := len(m.connected) - 1; i >= 0; i-- {
			moved = m.connected[i].read() || moved
		}
		return moved
	}
	ready := epollPoll(m.epoll, m.events[:])
	for _, event := range m.events[:ready] {
		l := m.links[int(event.Fd)] // epollControl stores the peer in this field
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

// Buffered implements link.Network.
func (m *Mesh) Buffered() bool { return len(m.dirty) > 0 }

// Flush implements link.Network. It makes one system call for each link that has output.
func (m *Mesh) Flush() (needsPoll bool) {
	if len(m.dirty) == 0 {
		return false
	}
	if len(m.burst.links) > 0 && time.Since(m.burst.lastFlush) > maxBurstGap {
		m.burst.end()
	}
	for _, l := range m.dirty {
		l.isDirty = false
		m.burst.countWrite(l)
		l.flush(nil)
	}
	m.dirty = m.dirty[:0]
	m.burst.lastFlush = time.Now()
	return m.burst.usesNagle
}

// Announce implements link.Network. The dead rank is told too, in case it still runs.
func (m *Mesh) Announce(dead int) {
	for _, l := range m.connected {
		l.announce(dead)
	}
}

// Drop implements link.Link.
func (m *Mesh) Drop(peer int) {
	l := m.linkTo(peer)
	// The reads are limited to what a socket can hold, in case the peer is alive and keeps sending.
	for range 16 * size.MiB / inputSize {
		if l.state != connected || !l.read() {
			break
		}
	}
	l.flush(nil)
	l.close()
	if m.Peers.State(peer).MayRun() {
		m.suspectPartition()
	}
}

// Leave implements link.Network. The peers answer by closing their ends of the connections.
func (m *Mesh) Leave() {
	m.leaving = true
	for _, l := range m.connected {
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindBye})
	}
}

// HasLeft implements link.Network. It reports whether all connections are closed, and no notifier has just started.
func (m *Mesh) HasLeft() bool {
	return len(m.connected) == 0 && (m.notifiers == 0 || time.Since(m.lastNotifierStart) >= notifyLinger)
}

// Shutdown implements link.Link.
func (m *Mesh) Shutdown() {
	m.cancel() // before the listener stops, as tcpconn.Serve requires
	m.listener.stop()
	for _, l := range m.links {
		l.flush(nil)
		l.close()
	}
	m.dirty = nil
	_ = unix.Close(m.epoll)
}

// Close implements link.Link. The rank's port is free afterwards.
func (m *Mesh) Close() {
	m.workers.Wait()
	if m.host.Engine == nil { // never started
		_ = unix.Close(m.listener.pipeWriter)
	}
	m.listener.close()
}
