package tcplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// headStart is how long an address has to itself before the next is tried as well.
	headStart  = 100 * time.Millisecond
	retryAfter = 100 * time.Millisecond
	longestNap = 2 * time.Second
)

// attempt is the end of trying one address: an authenticated connection, or proof that the peer is not there.
type attempt struct {
	address netip.AddrPort
	conn    net.Conn
	err     error
}

// dial connects a link. It has no time limit of its own: Round gives up on a link that stays silent.
func (m *Mesh) dial(ctx context.Context, l *link, node int, addresses []netip.AddrPort, proven netip.Addr) {
	if i := slices.IndexFunc(addresses, func(a netip.AddrPort) bool { return a.Addr() == proven }); i >= 0 {
		addresses = addresses[i : i+1]
	}
	for ctx.Err() == nil {
		found := m.race(ctx, l, addresses)
		if found.err != nil {
			m.locked(func() {
				if l.state == dialling {
					l.lose(found.err)
				}
			})
			return
		}
		fd, err := choose(ctx, found.conn)
		if err != nil {
			m.noteFailure(ctx, l, err, retryAfter)
			continue
		}
		if !m.locked(func() { m.proven[node] = found.address.Addr(); m.attach(l, fd) }) {
			_ = unix.Close(fd)
		}
		return
	}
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
	m.locked(func() { l.dialError = err })
	select {
	case <-ctx.Done():
	case <-time.After(nap):
	}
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
	// The links have their own heartbeat, which also sees through a proxy.
	dialer := net.Dialer{KeepAlive: -1}
	for nap := retryAfter; ; nap = min(2*nap, longestNap) {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, address)
		if err == nil {
			if err = during(ctx, conn, func() error { return m.call(conn, l.peer) }); err == nil {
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

// during runs an exchange on a connection, which it closes if ctx ends meanwhile.
func during(ctx context.Context, conn net.Conn, exchange func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err := exchange(); stop() {
		return err
	}
	return ctx.Err()
}

// errCrossed is a reason to call again like any other: the peer's own call, which ends the dialling, may never come.
var errCrossed = errors.New("it turns this rank's call away, and has made none of its own")

// choose tells the callee that this is the connection to use, and returns its descriptor.
func choose(ctx context.Context, conn net.Conn) (int, error) {
	defer conn.Close()
	fd, err := takeDescriptor(conn)
	if err != nil {
		return -1, err
	}
	var verdict byte
	err = during(ctx, conn, func() (err error) {
		if _, err = conn.Write([]byte{chosen}); err == nil {
			verdict, err = readByte(conn)
		}
		return err
	})
	if err == nil && verdict != welcome {
		err = errCrossed
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// takeDescriptor returns a copy of a connection's descriptor that Go's poller does not watch:
// it would wake a thread for every packet that a polling rank is about to read anyway.
func takeDescriptor(conn net.Conn) (fd int, err error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return -1, fmt.Errorf("a %T has no descriptor", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return -1, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}
