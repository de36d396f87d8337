package tcplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// A port that refuses calls most often means that its rank has crashed, and the job goes on without that rank's vote.
// This file rules out the other causes, each of which would let two groups finish:
//
//   - This rank was stopped, and the peer has evicted it and finished. Then a notice waits at this rank's port.
//   - There was a partition, and the peer has finished on its other side. Then this rank has suspected one.
//   - A firewall refuses in the peer's name. By ICMP, that counts as silence. By a reset, it cannot be told from a crash,
//     so the peer is told of its eviction if the firewall lets a call through again.

// suspicion is a mesh's reasons to doubt a refusal.
type suspicion struct {
	suspectedAt   int       // the latest round in which this rank suspected a partition
	suspectedTime time.Time // and its time

	checkedAt time.Time     // of the latest suspectAfterPause
	cpuTime   time.Duration // of the process, at that time

	evicting      int       // the peers that startEvicting is calling
	evictingSince time.Time // when it began with the latest
}

// onGone ends a link whose peer is at none of its addresses. Call it without the lock.
func (l *link) onGone(ctx context.Context, refusal error) {
	m := l.mesh
	m.AwaitEvictionNotices()
	m.locked(func() {
		if ctx.Err() != nil {
			return
		}
		l.end()
		state := l.stateIfGone()
		// A connection that was closed and not reset was closed by the peer's own kernel.
		mayBeForged := errors.Is(l.breakCause, unix.ECONNRESET) || l.breakCause == nil && m.evicting > 0
		if mayBeForged && state != failure.Left && m.Peers.State(l.peer) == failure.Alive && !m.Peers.Evicted() {
			l.startEvicting()
		}
		m.Peers.Record(l.peer, state, cmp.Or(l.breakCause, refusal).Error())
		m.host.Engine.Wake()
	})
}

// AwaitEvictionNotices returns once this rank has seen all the notices that wait at its port.
// Callers are greeted in order, so the rank calls itself. The caller must not hold the lock.
func (m *Mesh) AwaitEvictionNotices() {
	ctx, cancel := context.WithTimeout(m.ctx, longestNap)
	defer cancel()
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, m.greeter.address)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = tcpconn.WithContext(ctx, conn, func() error { return m.expectGreeting(conn, m.Rank) })
}

// stateIfGone leaves the peer its vote if a partition was suspected within the timeout, and the peer has not been heard since.
func (l *link) stateIfGone() failure.State {
	m := l.mesh
	m.suspectAfterPause()
	switch {
	case m.Peers.JobEnding():
		return failure.Left
	case m.suspectedAt != never && m.round-m.suspectedAt < m.schedule.evict && !l.heardAfter.After(m.suspectedTime):
		return failure.Unreachable
	}
	return failure.Failed
}

// suspectPartition notes a sign that this rank may be cut off from others.
func (m *Mesh) suspectPartition() { m.suspectedAt, m.suspectedTime = m.round, time.Now() }

// suspectAfterPause suspects a partition if this process has not run for most of the timeout. Had its whole host
// been paused, the others would have evicted it and left no notice. A rank whose rounds are late because it computes has run.
func (m *Mesh) suspectAfterPause() {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock) // every Linux has this clock
	now, cpuTime := time.Now(), time.Duration(clock.Nano())
	idle := now.Sub(m.checkedAt) - (cpuTime - m.cpuTime)
	if m.Timeout > 0 && idle > m.RoundInterval+m.recently() {
		m.suspectPartition()
	}
	m.checkedAt, m.cpuTime = now, cpuTime
}

// evictFor is how long startEvicting keeps calling, and evictAtLeastFor how much of that a rank stays for when it leaves.
const (
	evictFor        = time.Minute
	evictAtLeastFor = time.Second
)

// startEvicting keeps calling a peer that is taken for crashed, to tell it so if it answers after all.
func (l *link) startEvicting() {
	m, addresses, start := l.mesh, l.addresses(), time.Now()
	m.evicting, m.evictingSince = m.evicting+1, start
	m.workers.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, evictFor)
		defer cancel()
		for ctx.Err() == nil && !m.tellEvicted(ctx, l, addresses) {
			tcpconn.Sleep(ctx, min(tcpconn.RetryInterval+time.Since(start)/8, longestNap))
		}
		m.locked(func() { m.evicting-- })
	})
}

func (m *Mesh) tellEvicted(ctx context.Context, l *link, addresses []netip.AddrPort) (told bool) {
	conn, _, err := m.race(ctx, l, addresses)
	if err != nil {
		return false
	}
	fd, _, err := ask(ctx, conn, evict)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil
}

// errFiltered is a refusal by ICMP. A host refuses a closed TCP port with a reset, so this comes from a firewall.
var errFiltered = errors.New("a firewall rejects the call")

// connect opens a connection. It returns errFiltered in place of a refusal that says nothing of the peer.
func connect(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	level, option := unix.IPPROTO_IPV6, unix.IPV6_RECVERR
	if address.Addr().Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_RECVERR
	}
	// The dialer closes a socket that has failed, so its queue of ICMP errors is read through a copy.
	socket := -1
	closeCopy := func() {
		if socket >= 0 {
			_ = unix.Close(socket)
		}
	}
	defer closeCopy()
	dialer := net.Dialer{
		KeepAlive: -1, // the links have their own heartbeat, which also sees through a proxy
		Control: func(_, _ string, raw syscall.RawConn) error {
			closeCopy()
			socket, _ = duplicate(raw) // with no descriptor to spare, every refusal counts
			_ = unix.SetsockoptInt(socket, level, option, 1)
			return nil
		},
	}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if err == nil {
		_ = unix.SetsockoptInt(socket, level, option, 0) // or a passing ICMP error would break the connection
		return conn, nil
	}
	_, _, noICMP := unix.Recvfrom(socket, make([]byte, 1), unix.MSG_ERRQUEUE)
	if errors.Is(err, unix.ECONNREFUSED) && noICMP == nil {
		return nil, fmt.Errorf("%v: %w", address, errFiltered)
	}
	return nil, err
}
