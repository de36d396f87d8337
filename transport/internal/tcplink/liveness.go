package tcplink

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// This file is the heartbeat failure detector. The caller of every function here holds the engine's lock.
//
// A peer's silence is counted in ticks and not by the clock, so a rank that was itself stopped does not blame its peers.
// These steps follow as the silence reaches a fraction of the timeout:
//
//	1/8   the link sends a ping, which the peer's Go code answers
//	1/4   the link starts to probe the peer's port, repeatedly. A banner ends the silence, as any frame does
//	1/2   if the peer's kernel does not answer the probes either, this rank suspects a partition
//	1     the peer is evicted: as Failed if it is stopped and an eviction notice waits for it, and otherwise as Unreachable

// schedule holds the silence, in ticks, at which each of those steps is taken.
type schedule struct {
	ping, probe, suspect, evict int
}

func newSchedule(timeout, tick time.Duration) schedule {
	if timeout == 0 {
		return schedule{}
	}
	const minTicks = 4 // one for the ping, one to start a probe, and two to check the probe
	evict := max(int((timeout+tick-1)/tick), minTicks)
	return schedule{ping: max(evict/8, 1), probe: max(evict/4, 2), suspect: max(evict/2, 3), evict: evict}
}

// liveness is a link's evidence of whether its peer runs.
type liveness struct {
	heard       bool      // a frame or a banner has arrived since the last tick
	heardAfter  time.Time // the peer has been heard after this time: the tick before the latest one that found heard set
	silentTicks int       // since the peer was last heard
	bannerTime  time.Time // when a probe last received the peer's banner

	probe           *probe // nil if no probe is under way
	probeAddress    int    // counts the probes that did not connect, so that the peer's addresses are tried in turn
	unacceptedTicks int    // the consecutive ticks that found probeUnaccepted, which is the sign of a stopped process
}

// Tick pings and probes quiet peers, evicts silent ones, and frees the large output buffers of idle links.
func (m *Mesh) Tick() {
	m.checkForPause()
	m.ticks++
	for _, l := range m.links {
		if len(l.output) == 0 && cap(l.output) > maxIdleOutput {
			l.output = nil
		}
		if l.state != closed {
			l.checkLiveness()
		}
	}
	m.lastTick = time.Now()
}

// checkLiveness takes the step of the schedule that is due at this tick.
func (l *peerLink) checkLiveness() {
	m := l.mesh
	l.tickProbe()
	l.silentTicks++
	if l.heard {
		l.stopProbe()
		l.liveness = liveness{heardAfter: m.lastTick, bannerTime: l.bannerTime, probeAddress: l.probeAddress}
	}
	switch {
	case m.Timeout == 0:
	case l.silentTicks >= m.schedule.evict:
		l.evictSilent()
	case l.silentTicks >= m.schedule.probe:
		if l.silentTicks >= m.schedule.suspect && l.unacceptedTicks == 0 {
			m.suspectPartition()
		}
		l.renewProbe()
	case l.silentTicks == m.schedule.ping && l.state == connected:
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindPing})
		if l.isBlackHole() {
			l.disconnect(errBlackHole)
		}
	}
}

// tickProbe ages and polls the probe, if there is one, and updates unacceptedTicks.
func (l *peerLink) tickProbe() {
	result := probeFailed
	if l.probe != nil {
		l.probe.ticks++
		result = l.pollProbe()
	}
	if result == probeUnaccepted {
		l.unacceptedTicks++
	} else {
		l.unacceptedTicks = 0
	}
}

// pollProbe returns the probe's result, and stops a probe whose result is final. A refusal is not taken as proof of death here:
// had the peer's process ended, the link's own connection would have closed too, so the refusal may come from a firewall.
func (l *peerLink) pollProbe() probeResult {
	result := l.probe.result(l.mesh.banner(l.peer))
	if result == probeAnswered {
		l.heard = true
		l.bannerTime = time.Now()
	}
	if result == probeAnswered || result == probeFailed {
		l.stopProbe()
	}
	return result
}

// probeConnectTicks is how long a probe may take to connect. After that, a new probe's SYN goes out sooner than TCP would retransmit.
const probeConnectTicks = 4

// renewProbe starts a probe, unless a recent one is under way. It replaces even a probe that has connected,
// because an old connection does not show whether the peer's kernel still answers.
func (l *peerLink) renewProbe() {
	lifetime := l.mesh.schedule.ping
	if l.unacceptedTicks == 0 {
		lifetime = min(lifetime, probeConnectTicks)
	}
	if l.probe != nil && l.probe.ticks < lifetime {
		return
	}
	l.stopProbe()
	addresses := l.addresses()
	if len(addresses) == 0 {
		return
	}
	if l.unacceptedTicks == 0 && l.silentTicks > l.mesh.schedule.probe {
		l.probeAddress++
	}
	var err error
	l.probe, err = startProbe(addresses[l.probeAddress%len(addresses)])
	l.mesh.checkFDShortage(err)
}

func (l *peerLink) stopProbe() {
	if l.probe != nil {
		_ = unix.Close(l.probe.fd)
		l.probe = nil
	}
}

var errBlackHole = errors.New("the network drops the packets of this one connection")

// isBlackHole reports whether the link's connection is lost although the peer answers probes, as when a firewall has dropped
// the connection's state. The limit is three timeouts, because after an outage shorter than the timeout, TCP retransmits within two.
func (l *peerLink) isBlackHole() bool {
	info := l.retransmitInfo()
	return info != nil && time.Duration(info.Last_ack_recv)*time.Millisecond > 3*l.mesh.Timeout
}

// wasUnacknowledged reports whether the peer's kernel may have received nothing from this rank for half of the timeout.
// That is the only sign of an outage in the outgoing direction alone, in which this rank hears the peer until the peer evicts it.
// TCP doubles its interval at each retransmission, so all retransmissions so far have taken less than twice the current interval.
func (l *peerLink) wasUnacknowledged() bool {
	info := l.retransmitInfo()
	if info == nil || l.mesh.Timeout == 0 {
		return false
	}
	interval := time.Duration(info.Rto) * time.Microsecond
	if info.Retransmits == 0 { // the interval between zero-window probes doubles too, but TCP_INFO does not report it
		interval <<= min(info.Probes, 16)
	}
	return 2*interval >= l.mesh.Timeout/2
}

// retransmitInfo returns the connection's TCP_INFO if TCP is repeating data or a zero-window probe for lack of an answer,
// and otherwise nil.
func (l *peerLink) retransmitInfo() *unix.TCPInfo {
	info, err := unix.GetsockoptTCPInfo(l.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Retransmits == 0 && info.Probes <= 1 {
		return nil
	}
	return info
}

// evictSilent evicts a peer that has been silent for the whole timeout. If this rank lacks descriptors, the silence is
// its own fault, so it evicts itself instead.
func (l *peerLink) evictSilent() {
	m := l.mesh
	state, reason := failure.Unreachable, "it does not answer"
	switch {
	case m.inFDShortage():
		m.evictForFDShortage()
		return
	case l.unacceptedTicks >= m.schedule.evict/2:
		// The peer is stopped. It finds this notice when it resumes and accepts the probe's connection.
		notice := m.evictionNotice(l.peer)
		_, _ = send(l.probe.fd, notice[:], nil)
		state, reason = failure.Failed, "it does not answer, though its host does"
	case l.dialErr != nil:
		reason += ": " + l.dialErr.Error()
	}
	m.Peers.Record(l.peer, state, reason)
	// The peer's whole host may be down. Connecting to the node's other ranks starts their timeouts together,
	// so a dead host costs two timeouts, and not one for each of its ranks.
	for peer, node := range m.NodeOf {
		if node == m.NodeOf[l.peer] && m.Peers.State(peer) == failure.Alive {
			m.Connect(peer)
		}
	}
}

// safeSilence is three quarters of the timeout. A partition that began less than this long ago cannot have evicted any rank yet.
func (m *Mesh) safeSilence() time.Duration {
	return time.Duration(m.schedule.evict) * m.TickInterval * 3 / 4
}

// Reaches reports whether a peer has been heard within safeSilence. It goes by the clock, because a busy rank's ticks are late.
func (m *Mesh) Reaches(peer int) bool {
	l := m.links[peer]
	if l == nil || l.state != connected {
		return false
	}
	heardAfter := l.heardAfter
	if l.heard {
		heardAfter = m.lastTick
	}
	return m.Timeout == 0 || time.Since(heardAfter) < m.safeSilence()
}

// bannerValidity is how long a banner counts as evidence that the peer runs.
const bannerValidity = time.Second

// IsRunning reports whether a peer's process has just answered a probe. If not, IsRunning makes sure
// that a probe is under way, whose answer a later call finds.
func (m *Mesh) IsRunning(peer int) bool {
	l := m.links[peer]
	if l == nil || l.state == closed {
		return false
	}
	if l.probe != nil {
		l.pollProbe()
	}
	running := time.Since(l.bannerTime) < bannerValidity
	if !running && l.probe == nil {
		l.renewProbe()
	}
	return running
}

// onPeerFailed handles a kindPeerFailed frame, in which the rank from reports that another rank is dead.
func (m *Mesh) onPeerFailed(from, dead int, state failure.State) {
	if m.Peers.State(from).Dead() {
		return // an evicted rank loses its peers one by one, which does not mean that they are dead
	}
	if m.NodeOf[dead] == m.NodeOf[m.Rank] || m.Reaches(dead) {
		state = failure.Failed // the dead rank will learn of its eviction from this rank, so it needs no vote
	}
	m.Peers.Record(dead, state, "")
}
