package tcplink

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Silence is counted in rounds and not by the clock, so a rank that was itself stopped does not blame the others.
// As a link's silence grows, in parts of the timeout:
//
//	1/8   the link sends a ping, which the peer's Go code answers
//	1/4   it starts to probe the peer's port, again and again. A greeting ends the silence, as any frame does
//	1/2   if the peer's kernel does not answer either, this rank suspects a partition
//	1     the peer is evicted: Failed if it is stopped and has a notice waiting, and otherwise Unreachable

// schedule is those times, in rounds.
type schedule struct {
	ping, probe, suspect, evict int
}

func newSchedule(timeout, round time.Duration) schedule {
	if timeout == 0 {
		return schedule{}
	}
	const fewest = 4 // a ping, a probe and two looks at it
	evict := max(int((timeout+round-1)/round), fewest)
	return schedule{ping: max(evict/8, 1), probe: max(evict/4, 2), suspect: max(evict/2, 3), evict: evict}
}

// connectRounds is how long a probe may take to connect. A new one is sooner than TCP's next try.
const connectRounds = 4

// liveness is what a link knows of whether its peer runs.
type liveness struct {
	heard   bool // since the last round
	heardAt int  // the latest round that found heard set, or 0
	silence int  // rounds

	probe        *probe
	probeAddress int // counts the probes that did not connect, so that each address gets its turn
	ignored      int // the rounds in a row in which the peer's kernel had taken a probe, and the peer had not
}

// Round asks after quiet peers and evicts silent ones.
func (m *Mesh) Round() {
	m.suspectAfterPause()
	m.round++
	for _, l := range m.links {
		if len(l.output) == 0 && cap(l.output) > keptOutput {
			l.output = nil
		}
		if l.state != ended {
			l.checkLiveness()
		}
	}
}

func (l *link) checkLiveness() {
	m := l.mesh
	l.readProbe()
	l.silence++
	if l.heard {
		l.stopProbe()
		l.liveness = liveness{heardAt: m.round, probeAddress: l.probeAddress}
	}
	switch {
	case m.Timeout == 0:
	case l.silence >= m.schedule.evict:
		l.evictSilent()
	case l.silence >= m.schedule.probe:
		if l.silence >= m.schedule.suspect && l.ignored == 0 {
			m.suspectedAt = m.round
		}
		l.renewProbe()
	case l.silence == m.schedule.ping && l.state == connected:
		m.Machine.Emit(l.peer, match.Frame{Kind: kindPing})
		if l.isBlackHole() {
			l.disconnect(errBlackHole)
		}
	}
}

func (l *link) readProbe() {
	if l.probe == nil {
		return
	}
	l.probe.rounds++
	switch l.probe.result(l.mesh.greeting(l.peer)) {
	case probeGreeted:
		l.heard = true
	case probeIgnored:
		l.ignored++
	case probeConnecting:
		l.ignored = 0
	case probeFailed:
		// Even a refusal proves nothing here: the end of a process would have closed the link too. It may be a firewall's.
		l.ignored = 0
		l.stopProbe()
	}
}

// renewProbe also replaces a probe that has connected, since that does not show whether the peer's kernel still answers.
func (l *link) renewProbe() {
	lifetime := l.mesh.schedule.ping
	if l.ignored == 0 {
		lifetime = min(lifetime, connectRounds)
	}
	if l.probe != nil && l.probe.rounds < lifetime {
		return
	}
	l.stopProbe()
	addresses := l.addresses()
	if len(addresses) == 0 {
		return
	}
	if l.ignored == 0 && l.silence > l.mesh.schedule.probe {
		l.probeAddress++
	}
	l.probe, l.probeError = startProbe(addresses[l.probeAddress%len(addresses)])
}

func (l *link) stopProbe() {
	if l.probe != nil {
		l.probe.close()
		l.probe = nil
	}
}

var errBlackHole = errors.New("the network drops the packets of this one connection")

// isBlackHole reports whether the connection is lost though the peer greets new ones, as when a firewall has forgotten it.
// After an outage shorter than the timeout, TCP tries again within twice the timeout.
func (l *link) isBlackHole() bool {
	info, err := unix.GetsockoptTCPInfo(l.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return false
	}
	retrying := info.Retransmits > 0 || info.Probes > 1
	return retrying && time.Duration(info.Last_ack_recv)*time.Millisecond > 3*l.mesh.Timeout
}

func (l *link) evictSilent() {
	m := l.mesh
	state, reason := failure.Unreachable, "it does not answer"
	switch cause := errors.Join(l.dialError, l.probeError); {
	case errors.Is(cause, unix.EMFILE) || errors.Is(cause, unix.ENFILE):
		m.Peers.Record(m.Rank, failure.Failed, fmt.Sprintf("it cannot call rank %d: %v", l.peer, cause))
		return
	case l.ignored >= m.schedule.evict/2:
		l.probe.leave(m.evictionNotice(l.peer))
		state, reason = failure.Failed, "it does not answer, though its host does"
	case l.dialError != nil:
		reason += ": " + l.dialError.Error()
	}
	m.Peers.Record(l.peer, state, reason)
	m.Owner.TimedOut(l.peer)
}

// suspectAfterPause suspects a partition if this process has not run for most of the timeout. Had its whole host
// been paused, the others would have evicted it and left no notice. A rank whose rounds are late because it computes has run.
func (m *Mesh) suspectAfterPause() {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock) // every Linux has this clock
	now, cpuTime := time.Now(), time.Duration(clock.Nano())
	idle := now.Sub(m.checkedAt) - (cpuTime - m.cpuTime)
	if m.Timeout > 0 && idle > m.RoundInterval+m.Timeout*3/4 {
		m.suspectedAt = m.round
	}
	m.checkedAt, m.cpuTime = now, cpuTime
}

// recordGone records a peer whose port is closed. It has crashed, unless there was a partition:
// then it may have evicted this rank and finished with the others on its side, and so it keeps its vote.
func (l *link) recordGone(cause error) {
	m := l.mesh
	m.suspectAfterPause()
	state := failure.Failed
	suspected := m.suspectedAt != never && m.round-m.suspectedAt < m.schedule.evict
	if heardSince := l.heardAt > m.suspectedAt+1; suspected && !heardSince {
		state = failure.Unreachable
	}
	m.Peers.Record(l.peer, state, cause.Error())
}

// Reaches reports whether a peer has been heard too lately for a partition to have cost any rank its place since.
func (m *Mesh) Reaches(peer int) bool {
	l := m.links[peer]
	if l == nil || l.state == ended {
		return false
	}
	return l.heard || l.heardAt > 0 && (m.Timeout == 0 || l.silence < m.schedule.suspect)
}

// onPeerFailed takes another rank's word for a death.
func (m *Mesh) onPeerFailed(from, dead int, state failure.State) {
	if m.Peers.State(from).Dead() {
		return // an evicted rank loses the others one by one, and none of them is dead for that
	}
	node, _ := m.Route(dead)
	ownNode, _ := m.Route(m.Rank)
	if node == ownNode || m.Reaches(dead) {
		state = failure.Failed // it will hear of its eviction from this rank
	}
	if state == failure.Unreachable {
		m.suspectedAt = m.round
	}
	m.Peers.Record(dead, state, "")
}
