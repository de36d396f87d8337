package tcplink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

const (
	firstNap   = 5 * time.Millisecond // a process that is ending may take a call and drop it
	longestNap = 2 * time.Second
)

// addresses returns where to call the peer: at an address that is known to lead to its node, or else at all.
func (l *link) addresses() []netip.AddrPort {
	node, addresses := l.mesh.Route(l.peer)
	for _, known := range []netip.Addr{l.mesh.proven[node], l.address} {
		if i := slices.IndexFunc(addresses, func(a netip.AddrPort) bool { return a.Addr() == known }); i >= 0 {
			return addresses[i : i+1]
		}
	}
	return addresses
}

// startDialling puts the link in the state dialling or disconnected, and calls the peer.
func (l *link) startDialling(state state) {
	m, addresses, request := l.mesh, l.addresses(), byte(chosen)
	if state == disconnected {
		request = broke
	}
	ctx, cancel := context.WithCancel(m.ctx)
	l.state, l.stopDialling, l.dialled = state, cancel, ctx.Done()
	m.workers.Go(func() { m.dial(ctx, l, addresses, request) })
}

// dial calls a peer until it replies to the request or is gone. It has no time limit: Round gives up on a link that stays silent.
func (m *Mesh) dial(ctx context.Context, l *link, addresses []netip.AddrPort, request byte) {
	for ctx.Err() == nil {
		conn, address, err := m.race(ctx, l, addresses)
		if err != nil {
			l.onGone(ctx, err)
			return
		}
		fd, reply, err := ask(ctx, conn, request)
		if err != nil {
			m.noteFailure(ctx, l, err, tcpconn.RetryInterval)
			continue
		}
		if reply == welcome {
			m.adopt(l, fd, address.Addr())
			return
		}
		_ = unix.Close(fd)
		m.locked(func() {
			if ctx.Err() == nil {
				l.onRejection(reply)
			}
		})
		m.noteFailure(ctx, l, errCrossed, tcpconn.RetryInterval)
	}
}

// adopt gives a link the connection that its own call has made.
func (m *Mesh) adopt(l *link, fd int, address netip.Addr) {
	open := m.locked(func() {
		node, _ := m.Route(l.peer)
		m.proven[node] = address
		m.attach(l, fd, address)
	})
	if !open {
		_ = unix.Close(fd)
	}
}

// onRejection acts on any reply but welcome.
func (l *link) onRejection(reply byte) {
	m, reason := l.mesh, ""
	if l.breakCause != nil {
		reason = fmt.Sprintf("the connection between ranks %d and %d broke: %v", m.Rank, l.peer, l.breakCause)
	}
	switch {
	case m.Peers.State(l.peer) != failure.Alive:
	case reply == callerEvicted:
		m.Peers.Record(m.Rank, failure.Failed, reason)
	case reply == calleeEvicted:
		m.Peers.Record(l.peer, failure.Failed, reason)
	case reply == calleeLeft:
		m.Peers.Record(l.peer, failure.Left, "")
	default:
		return
	}
	l.end()
	m.host.Engine.Wake()
}

// locked runs fn under the owner's lock, unless the mesh is closed.
func (m *Mesh) locked(fn func()) bool {
	m.host.Engine.Lock()
	defer m.host.Engine.Unlock()
	if m.ctx.Err() != nil {
		return false
	}
	fn()
	return true
}

func (m *Mesh) noteFailure(ctx context.Context, l *link, err error, nap time.Duration) {
	m.locked(func() {
		if ctx.Err() == nil {
			l.dialError = err
			m.noteShortage(err)
		}
	})
	tcpconn.Sleep(ctx, nap)
}

func (m *Mesh) race(ctx context.Context, l *link, addresses []netip.AddrPort) (net.Conn, netip.AddrPort, error) {
	return tcpconn.Race(ctx, addresses, func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
		return m.persist(ctx, l, address)
	})
}

// persist tries one address until the outcome is certain.
func (m *Mesh) persist(ctx context.Context, l *link, address netip.AddrPort) (net.Conn, error) {
	for nap := firstNap; ; nap = min(2*nap, longestNap) {
		conn, err := connect(ctx, address)
		if err == nil {
			err = m.authenticate(ctx, conn, l.peer)
			if err == nil {
				return conn, nil
			}
			_ = conn.Close()
			err = fmt.Errorf("%v: %w", address, err)
		}
		if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, tcpconn.ErrWrongPeer) || ctx.Err() != nil {
			return nil, err
		}
		m.noteFailure(ctx, l, err, nap)
	}
}

func (m *Mesh) authenticate(ctx context.Context, conn net.Conn, peer int) error {
	ctx, cancel := context.WithTimeout(ctx, tcpconn.HandshakeTimeout)
	defer cancel()
	return tcpconn.WithContext(ctx, conn, func() error {
		if err := m.expectGreeting(conn, peer); err != nil {
			return err
		}
		return m.Handshake(conn, peer)
	})
}

// errCrossed is a reason to call again like any other: the peer's own call, which ends the dialling, may never come.
var errCrossed = errors.New("it turns this rank's call away, and has made none of its own")

// ask makes a request on a connection, and returns the connection's descriptor with the reply.
func ask(ctx context.Context, conn net.Conn, request byte) (fd int, reply byte, err error) {
	defer conn.Close()
	fd, err = takeDescriptor(conn)
	if err != nil {
		return -1, 0, err
	}
	reply, err = tcpconn.Request(ctx, conn, request)
	if err != nil {
		_ = unix.Close(fd)
		return -1, 0, err
	}
	return fd, reply, nil
}

// takeDescriptor returns a copy of a socket's descriptor that Go's poller does not watch:
// it would wake a thread for every packet that a polling rank is about to read anyway.
func takeDescriptor(conn io.Closer) (int, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return -1, fmt.Errorf("a %T has no descriptor", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return -1, err
	}
	return duplicate(raw)
}

func duplicate(raw syscall.RawConn) (fd int, err error) {
	fd = -1
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}
