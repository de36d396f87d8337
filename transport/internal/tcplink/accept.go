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
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

const (
	// Connections that have proved nothing may hold only so many descriptors.
	// The oldest makes way for a new one; if it was a peer's, the peer calls again.
	maxUnproven = 256
	// handshakeTimeout is long, because each step of a handshake may wait behind thousands of goroutines that compute.
	handshakeTimeout = 10 * time.Minute
)

// lobby is the connections that have yet to prove themselves, the oldest first.
type lobby struct {
	mu    sync.Mutex
	conns []net.Conn
}

func (l *lobby) enter(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.conns) == maxUnproven {
		_ = l.conns[0].Close()
		l.conns = l.conns[1:]
	}
	l.conns = append(l.conns, conn)
}

func (l *lobby) leave(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = slices.DeleteFunc(l.conns, func(other net.Conn) bool { return other == conn })
}

func (m *Mesh) accept() {
	var waiting lobby
	for {
		conn, err := m.greeter.accept()
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil { // out of descriptors: a peer calls again
			continue
		}
		waiting.enter(conn)
		m.workers.Go(func() {
			defer conn.Close()
			var peer int
			ctx, cancel := context.WithTimeout(m.ctx, handshakeTimeout)
			defer cancel()
			err := during(ctx, conn, func() (err error) {
				peer, err = m.answer(conn)
				return err
			})
			if waiting.leave(conn); err == nil {
				m.admit(conn, peer)
			}
		})
	}
}

// admit replies to a peer's request, and takes its connection if the reply is welcome.
func (m *Mesh) admit(conn net.Conn, peer int) {
	var request byte
	err := during(m.ctx, conn, func() (err error) {
		request, err = readByte(conn)
		return err
	})
	if err != nil || request != chosen && request != broke && request != evict {
		return
	}
	fd, err := takeDescriptor(conn)
	if err != nil {
		return
	}
	from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	var reply byte
	m.locked(func() {
		l := m.link(peer)
		reply = l.replyTo(request)
		_, _ = send(fd, []byte{reply}, nil) // if this fails, so will the first read
		if reply == welcome {
			m.attach(l, fd, from.Addr())
		}
	})
	if reply != welcome {
		_ = unix.Close(fd)
	}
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
