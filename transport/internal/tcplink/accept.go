package tcplink

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Connections that have proved nothing may hold only so many descriptors, for so long.
	// The oldest makes way for a new one; if it was a peer's, the peer calls again.
	maxUnproven      = 256
	unprovenLifetime = 10 * time.Second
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
	for m.ctx.Err() == nil {
		conn, err := m.Listener.Accept()
		if err != nil { // out of descriptors, or closed
			select {
			case <-m.ctx.Done():
			case <-time.After(retryAfter):
			}
			continue
		}
		waiting.enter(conn)
		m.workers.Go(func() {
			defer conn.Close()
			var peer int
			ctx, cancel := context.WithTimeout(m.ctx, unprovenLifetime)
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

// admit takes a peer's connection if the peer chooses it. When two ranks call each other, the lower one's call stands.
func (m *Mesh) admit(conn net.Conn, peer int) {
	var choice byte
	err := during(m.ctx, conn, func() (err error) {
		choice, err = readByte(conn)
		return err
	})
	if err != nil || choice != chosen {
		return
	}
	fd, err := takeDescriptor(conn)
	if err != nil {
		return
	}
	taken := false
	m.locked(func() {
		l := m.link(peer)
		if taken = l.state == idle || l.state == dialling && peer < m.Rank; !taken {
			_, _ = send(fd, []byte{crossed}, nil)
			return
		}
		_, _ = send(fd, []byte{welcome}, nil) // if this fails, so will the first read
		m.attach(l, fd)
	})
	if !taken {
		_ = unix.Close(fd)
	}
}
