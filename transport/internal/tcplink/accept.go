package tcplink

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// The requests with which a dialer ends the handshake.
const (
	requestUse       = tcpconn.RequestUse // use this connection for frames
	requestArbitrate = 'B'                // the connection between the two ranks broke: decide which of them is evicted
	requestEvict     = 'V'                // the dialer has evicted the acceptor
)

// The acceptor's replies.
const (
	replyAccepted        = tcpconn.ReplyAccepted
	replyRetry           = 'X' // the acceptor's own dial takes precedence
	replyUndecided       = 'U' // the acceptor has given the dialer up, and does not know yet whether its own side has the majority
	replyDialerEvicted   = 'E'
	replyAcceptorEvicted = 'F'
	replyAcceptorLeft    = 'L' // the acceptor is ending normally
)

// handleRequest replies to an authenticated peer's request, and attaches the connection if the reply is replyAccepted.
// It runs in a goroutine of tcpconn.Serve, without the engine's lock.
func (m *Mesh) handleRequest(conn *os.File, peer int, request byte) {
	defer conn.Close()
	if request != requestUse && request != requestArbitrate && request != requestEvict {
		return
	}
	fd, err := dupSocket(conn)
	if err != nil {
		m.withLock(func() { m.checkFDShortage(err) })
		return
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // as Go's dialer does at the other end
	var reply byte
	m.withLock(func() {
		l := m.linkTo(peer)
		reply = l.replyTo(request)
		_, _ = send(fd, []byte{reply}, nil) // if this fails, so will the first read
		if reply == replyAccepted {
			l.attach(fd, remoteAddress(fd))
		}
	})
	if reply != replyAccepted {
		_ = unix.Close(fd)
	}
}

// remoteAddress returns the address of a socket's other end, or the zero address if the connection has broken.
func remoteAddress(fd int) netip.Addr {
	remote, _ := unix.Getpeername(fd)
	switch remote := remote.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrFrom4(remote.Addr)
	case *unix.SockaddrInet6:
		return netip.AddrFrom16(remote.Addr).Unmap()
	}
	return netip.Addr{}
}

// replyTo acts on the peer's request, and returns the reply. The caller holds the engine's lock.
//
// The lower rank breaks both kinds of tie. When two ranks dial each other at once, the lower rank's connection is kept.
// When their connection has broken, the lower rank decides which of them is evicted, so that they never evict each other.
func (l *peerLink) replyTo(request byte) byte {
	m := l.mesh
	switch {
	case request == requestEvict:
		m.Peers.Record(m.Rank, failure.Failed, fmt.Sprintf("rank %d took it for dead when its calls were refused", l.peer))
		return replyAcceptorEvicted
	case m.Peers.Evicted():
		return replyAcceptorEvicted
	case m.Peers.State(l.peer) == failure.Unreachable:
		return replyUndecided
	case m.Peers.State(l.peer).Dead():
		return replyDialerEvicted
	case request == requestUse && (l.state == idle || l.state == dialing && l.peer < m.Rank):
		return replyAccepted
	case request == requestUse:
		return replyRetry
	// From here on the request is requestArbitrate.
	case m.leaving:
		return replyAcceptorLeft
	case m.Rank < l.peer:
		return l.arbitrate()
	}
	// This rank is the higher one, so it must ask the peer in turn, even if it has not seen the break itself.
	if l.state != broken && l.state != closed {
		l.disconnect(errPeerClosed)
	}
	return replyRetry
}

// repeatedBreakTicks is how soon after one broken connection a second break is blamed on this rank.
const repeatedBreakTicks = 40

// arbitrate evicts one end of a broken connection, because frames between the two ranks may have been lost. Normally that is
// the peer. But a rank whose connections break one after another evicts itself, or it would evict all its higher peers.
// The caller holds the engine's lock.
func (l *peerLink) arbitrate() (reply byte) {
	m := l.mesh
	if m.arbitratedAt != never && m.ticks-m.arbitratedAt < repeatedBreakTicks {
		m.Peers.Record(m.Rank, failure.Failed, "its connections to several ranks broke")
		return replyAcceptorEvicted
	}
	m.arbitratedAt = m.ticks
	m.Peers.Record(l.peer, failure.Failed, fmt.Sprintf("its connection to rank %d broke", m.Rank))
	return replyDialerEvicted
}
