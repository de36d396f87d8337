package tcplink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

const (
	// headStart is how long an address has to itself before the next is tried as well.
	headStart  = 100 * time.Millisecond
	retryAfter = 100 * time.Millisecond
	firstNap   = 5 * time.Millisecond // a process that is ending may take a call and drop it
	longestNap = 2 * time.Second
)

// attempt is the end of trying one address: an authenticated connection, or proof that the peer is not there.
type attempt struct {
	address netip.AddrPort
	conn    net.Conn
	err     error
}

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
		found := m.race(ctx, l, addresses)
		if found.err != nil {
			l.onGone(ctx, found.err)
			return
		}
		fd, reply, err := ask(ctx, found.conn, request)
		if err != nil {
			m.noteFailure(ctx, l, err, retryAfter)
			continue
		}
		if reply == welcome {
			m.adopt(l, fd, found.address.Addr())
			return
		}
		_ = unix.Close(fd)
		m.locked(func() {
			if ctx.Err() == nil {
				l.onRejection(reply)
			}
		})
		m.noteFailure(ctx, l, errCrossed, retryAfter)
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
	m.Owner.Stir()
}

// locked runs fn under the owner's lock, unless the mesh is closed.
func (m *Mesh) locked(fn func()) bool {
	m.Owner.Lock()
	defer m.Owner.Unlock()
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
	pause(ctx, nap)
}

// race tries the addresses side by side, each a little after the one before, and returns the first that works.
func (m *Mesh) race(ctx context.Context, l *link, addresses []netip.AddrPort) attempt {
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan attempt, len(addresses))
	var runners sync.WaitGroup
	defer func() {
		cancel()
		runners.Wait()
		close(results)
		for loser := range results {
			if loser.conn != nil {
				_ = loser.conn.Close()
			}
		}
	}()
	var errs []error
	for started := 0; len(errs) < len(addresses); {
		var next <-chan time.Time
		if started < len(addresses) {
			address := addresses[started]
			runners.Go(func() { results <- m.persist(ctx, l, address) })
			started, next = started+1, time.After(headStart)
		}
		select {
		case <-next:
		case result := <-results:
			if result.err == nil {
				return result
			}
			errs = append(errs, result.err)
		}
	}
	if errs == nil {
		return attempt{err: errors.New("its node has no network address")}
	}
	return attempt{err: errors.Join(errs...)}
}

// persist tries one address until the outcome is certain.
func (m *Mesh) persist(ctx context.Context, l *link, address netip.AddrPort) attempt {
	for nap := firstNap; ; nap = min(2*nap, longestNap) {
		conn, err := connect(ctx, address)
		if err == nil {
			err = m.authenticate(ctx, conn, l.peer)
			if err == nil {
				return attempt{address: address, conn: conn}
			}
			_ = conn.Close()
			err = fmt.Errorf("%v: %w", address, err)
		}
		if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, errStranger) || ctx.Err() != nil {
			return attempt{err: err}
		}
		m.noteFailure(ctx, l, err, nap)
	}
}

func (m *Mesh) authenticate(ctx context.Context, conn net.Conn, peer int) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	return during(ctx, conn, func() error {
		if err := m.expectGreeting(conn, peer); err != nil {
			return err
		}
		return m.call(conn, peer)
	})
}

// during runs an exchange on a connection, which it closes if ctx ends meanwhile.
func during(ctx context.Context, conn io.Closer, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err := exchange(); stop() {
		return err
	}
	return ctx.Err()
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
	err = during(ctx, conn, func() (err error) {
		if _, err = conn.Write([]byte{request}); err == nil {
			reply, err = readByte(conn)
		}
		return err
	})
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
