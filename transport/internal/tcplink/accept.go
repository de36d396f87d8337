package tcplink

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

const (
	chosen = tcpconn.RequestUse
	broke  = 'B'
	evict  = 'V'

	welcome       = tcpconn.ReplyAccepted
	crossed       = 'X'
	callerEvicted = 'E'
	calleeEvicted = 'F'
	calleeLeft    = 'L'
)

func (m *Mesh) accept() { tcpconn.Serve(m.ctx, &m.Identity, m.greeter.accept, m.admit) }

// admit replies to a peer's request, and takes its connection if the reply is welcome.
func (m *Mesh) admit(conn *os.File, peer int, request byte) {
	defer conn.Close()
	if request != chosen && request != broke && request != evict {
		return
	}
	fd, err := takeDescriptor(conn)
	if err != nil {
		m.locked(func() { m.noteShortage(err) })
		return
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // as Go's dialer does at the other end
	var reply byte
	m.locked(func() {
		l := m.link(peer)
		reply = l.replyTo(request)
		_, _ = send(fd, []byte{reply}, nil) // if this fails, so will the first read
		if reply == welcome {
			m.attach(l, fd, remoteAddress(fd))
		}
	})
	if reply != welcome {
		_ = unix.Close(fd)
	}
}

// remoteAddress returns the address of a connection's other end, or the zero one if the connection has broken.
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

// replyTo decides on a request. When two ranks call each other, the lower one's call stands.
// When their connection has broken, the lower one decides which of them is out, so that they do not evict each other.
func (l *link) replyTo(request byte) byte {
	m := l.mesh
	switch {
	case request == evict:
		m.Peers.Record(m.Rank, failure.Failed, fmt.Sprintf("rank %d took it for dead when its calls were refused", l.peer))
		return calleeEvicted
	case m.Peers.Evicted():
		return calleeEvicted
	case m.Peers.State(l.peer) == failure.Unreachable:
		return crossed // the caller asks again, until the majority is known
	case m.Peers.State(l.peer).Dead():
		return callerEvicted
	case request == chosen && (l.state == idle || l.state == dialling && l.peer < m.Rank):
		return welcome
	case request == chosen:
		return crossed
	case m.leaving:
		return calleeLeft
	case m.Rank < l.peer:
		return l.evictOneEnd()
	}
	if l.state != disconnected && l.state != ended {
		l.disconnect(errHungUp)
	}
	return crossed
}

// repeatRounds is how soon after one broken connection a second shows that the fault is at this end.
const repeatRounds = 40

// evictOneEnd evicts the peer, since frames between the two may be lost. A rank whose connections break one after
// the other evicts itself instead, or it would take all its higher peers out of the job.
func (l *link) evictOneEnd() (reply byte) {
	m := l.mesh
	if m.keptAt != never && m.round-m.keptAt < repeatRounds {
		m.Peers.Record(m.Rank, failure.Failed, "its connections to several ranks broke")
		return calleeEvicted
	}
	m.keptAt = m.round
	m.Peers.Record(l.peer, failure.Failed, fmt.Sprintf("its connection to rank %d broke", m.Rank))
	return callerEvicted
}
