package tcplink

import (
	"errors"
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
	heard      bool      // since the last round
	heardAfter time.Time // of the round before the latest that found heard set
	silence    int       // rounds
	greeted    time.Time // when a probe last was

	probe        *probe
	probeAddress int // counts the probes that did not connect, so that each address gets its turn
	ignored      int // the rounds in a row in which the peer's kernel had taken a probe, and the peer had not
}

// Tick asks after quiet peers and evicts silent ones.
func (m *Mesh) Tick() {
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
	m.roundTime = time.Now()
}

func (l *link) checkLiveness() {
	m := l.mesh
	l.readProbe()
	l.silence++
	if l.heard {
		l.stopProbe()
		l.liveness = liveness{heardAfter: m.roundTime, greeted: l.greeted, probeAddress: l.probeAddress}
	}
	switch {
	case m.Timeout == 0:
	case l.silence >= m.schedule.evict:
		l.evictSilent()
	case l.silence >= m.schedule.probe:
		if l.silence >= m.schedule.suspect && l.ignored == 0 {
			m.suspectPartition()
		}
		l.renewProbe()
	case l.silence == m.schedule.ping && l.state == connected:
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindPing})
		if l.isBlackHole() {
			l.disconnect(errBlackHole)
		}
	}
}

func (l *link) readProbe() {
	if l.probe == nil {
		l.ignored = 0
		return
	}
	l.probe.rounds++
	if l.takeProbeResult() == probeIgnored {
		l.ignored++
	} else {
		l.ignored = 0
	}
}

// takeProbeResult ends a probe that has had its answer. Even a refusal proves nothing here: the end of a process
// would have closed the link too, so it may be a firewall's.
func (l *link) takeProbeResult() probeResult {
	result := l.probe.result(l.mesh.greeting(l.peer))
	if result == probeGreeted {
		l.heard, l.greeted = true, time.Now()
	}
	if result == probeGreeted || result == probeFailed {
		l.stopProbe()
	}
	return result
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
	var err error
	l.probe, err = startProbe(addresses[l.probeAddress%len(addresses)])
	l.mesh.noteShortage(err)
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
	info := l.retrying()
	return info != nil && time.Duration(info.Last_ack_recv)*time.Millisecond > 3*l.mesh.Timeout
}

// wasUnacknowledged reports whether the peer's kernel may have had nothing from this rank for half of the timeout.
// An outage in one direction shows only in this: the peer is heard until it evicts this rank.
// TCP doubles its interval at each try, so all its tries so far have taken less than twice the present one.
func (l *link) wasUnacknowledged() bool {
	info := l.retrying()
	if info == nil || l.mesh.Timeout == 0 {
		return false
	}
	interval := time.Duration(info.Rto) * time.Microsecond
	if info.Retransmits == 0 { // the interval between probes of a closed window doubles too, but is not reported
		interval <<= min(info.Probes, 16)
	}
	return 2*interval >= l.mesh.Timeout/2
}

// retrying returns the connection's state if TCP is repeating something for lack of an answer, and otherwise nil.
func (l *link) retrying() *unix.TCPInfo {
	info, err := unix.GetsockoptTCPInfo(l.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Retransmits == 0 && info.Probes <= 1 {
		return nil
	}
	return info
}

func (l *link) evictSilent() {
	m := l.mesh
	state, reason := failure.Unreachable, "it does not answer"
	switch {
	case m.isShortOfDescriptors():
		m.evictForShortage()
		return
	case l.ignored >= m.schedule.evict/2:
		l.probe.leave(m.evictionNotice(l.peer))
		state, reason = failure.Failed, "it does not answer, though its host does"
	case l.dialError != nil:
		reason += ": " + l.dialError.Error()
	}
	m.Peers.Record(l.peer, state, reason)
	m.connectToNodeOf(l.peer)
}

// connectToNodeOf connects to all live ranks on the node of a peer that has timed out.
// So a dead host costs two timeouts, and not one for each of its ranks.
func (m *Mesh) connectToNodeOf(silent int) {
	node := m.nodeOf(silent)
	for peer := range m.Size {
		if m.Peers.State(peer) == failure.Alive && m.nodeOf(peer) == node {
			m.Connect(peer)
		}
	}
}

// recently is too short a time for a partition that began in it to have cost any rank its place.
func (m *Mesh) recently() time.Duration {
	return time.Duration(m.schedule.evict) * m.RoundInterval * 3 / 4
}

// Reaches reports whether a peer has been heard recently. It goes by the clock, since a busy rank's rounds are late.
func (m *Mesh) Reaches(peer int) bool {
	l := m.links[peer]
	if l == nil || l.state != connected {
		return false
	}
	heardAfter := l.heardAfter
	if l.heard {
		heardAfter = m.roundTime
	}
	return m.Timeout == 0 || time.Since(heardAfter) < m.recently()
}

// greetingLife is how long a greeting shows that a peer runs.
const greetingLife = time.Second

// IsRunning reports whether a peer's process has just greeted a probe. If not, it sees to it that one is out,
// whose answer a later call finds.
func (m *Mesh) IsRunning(peer int) bool {
	l := m.links[peer]
	if l == nil || l.state == ended {
		return false
	}
	if l.probe != nil {
		l.takeProbeResult()
	}
	running := time.Since(l.greeted) < greetingLife
	if !running && l.probe == nil {
		l.renewProbe()
	}
	return running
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
	m.Peers.Record(dead, state, "")
}
