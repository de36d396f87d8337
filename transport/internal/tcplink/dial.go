package tcplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// The exponential backoff between attempts at one address.
const (
	minBackoff = 5 * time.Millisecond // short, because a process that is exiting may accept a connection and then drop it
	maxBackoff = 2 * time.Second
)

// errDeferred stands for replyRetry. The dialer retries, because the peer's own dial, which would end the wait, may never come.
var errDeferred = errors.New("it turns this rank's call away, and has made none of its own")

// addresses returns where to dial the peer: at the one address that is known to lead to its node, or else at all its addresses.
// The caller holds the engine's lock.
func (l *peerLink) addresses() []netip.AddrPort {
	m := l.mesh
	addresses := m.Addresses(l.peer)
	for _, known := range []netip.Addr{m.nodeAddress[m.NodeOf[l.peer]], l.address} {
		if i := slices.IndexFunc(addresses, func(a netip.AddrPort) bool { return a.Addr() == known }); i >= 0 {
			return addresses[i : i+1]
		}
	}
	return addresses
}

// dial is the goroutine of a link that is dialing or broken, and runs without the engine's lock. It repeats the request until
// the peer gives a final reply, every address refuses, or stopDial ends ctx. It needs no timeout, because Tick evicts a silent peer.
func (l *peerLink) dial(ctx context.Context, addresses []netip.AddrPort, request byte) {
	m := l.mesh
	for ctx.Err() == nil {
		conn, address, err := tcpconn.Race(ctx, addresses, l.dialAddress)
		if err != nil {
			l.onRefused(ctx, err)
			return
		}
		fd, reply, err := sendRequest(ctx, conn, request)
		if err == nil && reply == replyAccepted {
			l.onAccepted(fd, address.Addr())
			return
		}
		if err == nil {
			_ = unix.Close(fd)
			m.withLock(func() { l.onRejection(ctx, reply) })
			err = errDeferred
		}
		l.backOff(ctx, err, tcpconn.RetryInterval)
	}
}

// onAccepted attaches the connection that dial has made. The caller does not hold the engine's lock.
func (l *peerLink) onAccepted(fd int, address netip.Addr) {
	m := l.mesh
	open := m.withLock(func() {
		m.nodeAddress[m.NodeOf[l.peer]] = address
		l.attach(fd, address)
	})
	if !open {
		_ = unix.Close(fd)
	}
}

// onRejection acts on any reply but replyAccepted. It closes the link, which ends the dial's ctx, unless the dial is to be retried.
// The caller holds the engine's lock.
func (l *peerLink) onRejection(ctx context.Context, reply byte) {
	m := l.mesh
	var reason string
	if l.breakErr != nil {
		reason = fmt.Sprintf("the connection between ranks %d and %d broke: %v", m.Rank, l.peer, l.breakErr)
	}
	switch {
	case ctx.Err() != nil: // the link has changed its state meanwhile
		return
	case m.Peers.State(l.peer) != failure.Alive: // the word of a peer that has ended counts for nothing
	case reply == replyDialerEvicted:
		m.Peers.Record(m.Rank, failure.Failed, reason)
	case reply == replyAcceptorEvicted:
		m.Peers.Record(l.peer, failure.Failed, reason)
	case reply == replyAcceptorLeft:
		m.Peers.Record(l.peer, failure.Left, "")
	case reply == replyUndecided && l.undecidedAt == never:
		l.undecidedAt = m.ticks
		return
	case reply == replyUndecided && m.ticks-l.undecidedAt >= m.schedule.evict:
		// The peer may be waiting for the vote of a rank that waits for this one's, so one of them has to stop waiting.
		m.Peers.Record(l.peer, failure.Unreachable, "it has given this rank up")
	default:
		return
	}
	l.close()
	m.host.Engine.Wake()
}

// backOff records why an attempt has failed, and sleeps. The caller does not hold the engine's lock.
func (l *peerLink) backOff(ctx context.Context, err error, delay time.Duration) {
	l.mesh.withLock(func() {
		if ctx.Err() == nil {
			l.dialErr = err
			l.mesh.checkFDShortage(err)
		}
	})
	backoff.Pause(ctx, delay)
}

// dialAddress returns an authenticated connection to the peer at one address. It fails only when ctx ends, or with proof that
// the peer is not there: the port is closed, or something else answers. The caller does not hold the engine's lock.
func (l *peerLink) dialAddress(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	for delay := minBackoff; ; delay = min(2*delay, maxBackoff) {
		conn, err := connect(ctx, address)
		if err == nil {
			err = l.authenticate(ctx, conn)
			if err == nil {
				return conn, nil
			}
			_ = conn.Close()
			err = fmt.Errorf("%v: %w", address, err)
		}
		if errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, tcpconn.ErrWrongPeer) || ctx.Err() != nil {
			return nil, err
		}
		l.backOff(ctx, err, delay)
	}
}

// authenticate reads the peer's banner and performs the handshake. The caller does not hold the engine's lock.
func (l *peerLink) authenticate(ctx context.Context, conn net.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, tcpconn.HandshakeTimeout)
	defer cancel()
	return tcpconn.WithContext(ctx, conn, func() error {
		if err := expectBanner(conn, l.mesh.banner(l.peer)); err != nil {
			return err
		}
		return l.mesh.Handshake(conn, l.peer)
	})
}

// sendRequest sends a request and closes conn. It returns the reply, and a descriptor of the socket that the caller must close.
// The descriptor is copied first, so that a lack of descriptors cannot break a connection which the peer has already accepted.
func sendRequest(ctx context.Context, conn net.Conn, request byte) (fd int, reply byte, err error) {
	defer conn.Close()
	fd, err = dupSocket(conn)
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
