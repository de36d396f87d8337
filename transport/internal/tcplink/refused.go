package tcplink

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// When a peer's port refuses connections, the peer has most likely crashed, and the job goes on without the peer's vote.
// This file rules out the other causes, each of which would let two groups of ranks finish (a split brain):
//
//   - This rank was stopped, and the peer has evicted it and finished. Then an eviction notice waits at this rank's port.
//   - The network was partitioned, and the peer has finished on the other side. Then this rank has seen signs of a partition.
//   - A firewall refuses in the peer's place. A refusal by ICMP counts as silence (see connect). A reset cannot be told from
//     a crash, so this rank keeps dialing, and tells the peer of its eviction if the firewall lets a connection through again.

// refusalState is the part of a Mesh that decides what a refusal means. The engine's lock guards it.
type refusalState struct {
	suspectedAt   int       // the latest tick at which this rank suspected a partition, or never
	suspectedTime time.Time // the time of that suspicion

	pauseCheckTime time.Time     // when checkForPause last ran
	pauseCheckCPU  time.Duration // the CPU time that the process had used by then

	notifiers         int       // how many goroutines of startNotifier are running
	lastNotifierStart time.Time // when the latest of them started
}

// onRefused closes a link whose peer is at none of its addresses, and records the peer's state.
// It runs in the dial goroutine, without the engine's lock.
func (l *peerLink) onRefused(ctx context.Context, refusal error) {
	m := l.mesh
	m.AwaitEvictionNotices()
	m.withLock(func() {
		if ctx.Err() != nil {
			return
		}
		l.close()
		m.checkForPause()
		state := l.stateAfterRefusal()
		// A firewall can forge a reset, but only the peer's own kernel closes a connection in order. A link that was
		// never connected gives no such evidence, so its refusal is doubted as long as another peer's is.
		mayBeForged := errors.Is(l.breakErr, unix.ECONNRESET) || l.breakErr == nil && m.notifiers > 0
		if mayBeForged && state != failure.Left && m.Peers.State(l.peer) == failure.Alive && !m.Peers.Evicted() {
			l.startNotifier()
		}
		m.Peers.Record(l.peer, state, cmp.Or(l.breakErr, refusal).Error())
		m.host.Engine.Wake()
	})
}

// AwaitEvictionNotices returns once this rank has seen every eviction notice that waits at its port. The accept thread
// takes connections in order, so the rank dials itself and waits for its own banner. The caller does not hold the engine's lock.
func (m *Mesh) AwaitEvictionNotices() {
	ctx, cancel := context.WithTimeout(m.ctx, maxBackoff)
	defer cancel()
	conn, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, m.listener.address)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = tcpconn.WithContext(ctx, conn, func() error { return expectBanner(conn, m.banner(m.Rank)) })
}

// stateAfterRefusal returns the state of a peer whose port is closed. If this rank has suspected a partition within the timeout,
// and has not heard from the peer since, the peer is Unreachable and so keeps its vote. The caller holds the engine's lock.
func (l *peerLink) stateAfterRefusal() failure.State {
	m := l.mesh
	switch {
	case m.Peers.JobEnding():
		return failure.Left
	case m.suspectedAt != never && m.ticks-m.suspectedAt < m.schedule.evict && !l.heardAfter.After(m.suspectedTime):
		return failure.Unreachable
	}
	return failure.Failed
}

// suspectPartition records a sign that this rank may be cut off from others. The caller holds the engine's lock.
func (m *Mesh) suspectPartition() { m.suspectedAt, m.suspectedTime = m.ticks, time.Now() }

// checkForPause suspects a partition if this process has not run for most of the timeout: had its whole host been paused,
// the other ranks would have evicted it and could have left no notice. CPU time is subtracted from the gap, because a rank
// whose ticks are late while it computes has been running. The caller holds the engine's lock.
func (m *Mesh) checkForPause() {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock) // every Linux has this clock
	now, cpuTime := time.Now(), time.Duration(clock.Nano())
	paused := now.Sub(m.pauseCheckTime) - (cpuTime - m.pauseCheckCPU)
	if m.Timeout > 0 && paused > m.TickInterval+m.safeSilence() {
		m.suspectPartition()
	}
	m.pauseCheckTime, m.pauseCheckCPU = now, cpuTime
}

const (
	notifyTimeout = time.Minute // how long a notifier keeps dialing
	notifyLinger  = time.Second // how much of that time a rank that is leaving waits for
)

// startNotifier starts a goroutine that keeps dialing a peer which is presumed to have crashed. If the peer answers
// after all, the goroutine tells it that it is evicted. The caller holds the engine's lock.
func (l *peerLink) startNotifier() {
	m := l.mesh
	addresses := l.addresses()
	start := time.Now()
	m.notifiers++
	m.lastNotifierStart = start
	m.workers.Go(func() {
		ctx, cancel := context.WithTimeout(m.ctx, notifyTimeout)
		defer cancel()
		for ctx.Err() == nil {
			if err := l.notifyEvicted(ctx, addresses); err == nil {
				break
			}
			backoff.Pause(ctx, min(tcpconn.RetryInterval+time.Since(start)/8, maxBackoff))
		}
		m.withLock(func() { m.notifiers-- })
	})
}

// notifyEvicted makes one attempt to deliver requestEvict. The caller does not hold the engine's lock.
func (l *peerLink) notifyEvicted(ctx context.Context, addresses []netip.AddrPort) error {
	conn, _, err := tcpconn.Race(ctx, addresses, l.dialAddress)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = tcpconn.Request(ctx, conn, requestEvict)
	return err
}
