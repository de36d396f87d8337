package tcplink

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// state is the state of the link to one peer. Only the functions of this file change it, under the engine's lock.
//
//	From             Event                                                    To         Function
//	idle             this rank first has something to send to the peer        dialing    startDial
//	idle, dialing    this rank accepts the peer's connection                  connected  attach
//	dialing          the peer accepts this rank's connection                  connected  attach
//	connected        the connection breaks                                    broken     disconnect
//	idle, dialing    a lower peer reports a break that this rank has not seen broken     disconnect
//	(the last two)   ... and this rank is leaving, or either end is not alive closed     disconnect
//	connected        the peer says goodbye, or violates the protocol          closed     close
//	dialing, broken  the peer's reply says that one end is out of the job     closed     close, from onRejection
//	dialing, broken  every address of the peer refuses the connection         closed     close, from onRefused
//	any              the peer is dropped, or the mesh is shut down            closed     close
//
// A link is connected at most once. Frames may have been lost when a connection broke, so the link never reconnects:
// one of the two ranks is evicted instead.
type state uint8

const (
	idle      state = iota // no connection has been needed yet
	dialing                // a goroutine dials the peer; if the peer dials too, the lower rank's connection wins
	connected              // fd is open and in the epoll set, and the link is in Mesh.connected
	broken                 // a goroutine dials the peer, only to learn which end is out of the job
	closed                 // final
)

// peerLink is the link to one peer. The engine's lock guards all fields but mesh and peer, which never change.
// The caller of a method holds that lock, unless the method's comment says otherwise.
type peerLink struct {
	mesh    *Mesh
	peer    int
	state   state
	fd      int        // the socket, while connected
	address netip.Addr // of the socket's other end

	cancelDial  context.CancelFunc // stops the dialing goroutine
	dialDone    <-chan struct{}    // closed by cancelDial
	dialErr     error              // why the latest attempt to connect failed
	breakErr    error              // why the link became broken
	undecidedAt int                // the tick at which the peer first gave replyUndecided, or never

	output   []byte     // frames that Write has taken and the socket has not
	isDirty  bool       // the link is in Mesh.dirty
	blocked  bool       // the socket is full, and epoll will report when it has room
	writeErr unix.Errno // read acts on this error, once it has read everything that the peer sent

	burstWrites int // its writes in Mesh.burst

	header    [match.FrameSize]byte // collects a frame header, which may arrive in pieces
	headerLen int                   // how much of the header has arrived

	liveness
}

// startDial enters the state dialing or broken, and starts the goroutine that dials the peer with a request.
func (l *peerLink) startDial(next state, request byte) {
	m := l.mesh
	addresses := l.addresses()
	ctx, cancel := context.WithCancel(m.ctx)
	l.state = next
	l.cancelDial, l.dialDone = cancel, ctx.Done()
	m.workers.Go(func() { l.dial(ctx, addresses, request) })
}

func (l *peerLink) stopDial() {
	if l.cancelDial != nil {
		l.cancelDial()
	}
}

// attach takes over a socket on which the handshake is complete. If the link is past dialing, attach closes the socket.
func (l *peerLink) attach(fd int, address netip.Addr) {
	m := l.mesh
	if l.state != idle && l.state != dialing {
		_ = unix.Close(fd)
		return
	}
	l.stopDial()
	restoreBBRIfFar(fd, m.listener.replacedCongestion, maxClusterRTT)
	l.state = connected
	l.fd, l.address = fd, address
	l.heard = true
	l.dialErr = nil
	m.connected = append(m.connected, l)
	m.fdShortage = fdShortage{}
	if err := l.epollControl(unix.EPOLL_CTL_ADD, unix.EPOLLIN); err != nil {
		l.disconnect(err)
		return
	}
	// The peer needs its first credit, and whatever the mesh has told the peers that were connected earlier.
	m.host.Sink.SendFrame(l.peer, match.Frame{Kind: match.Grant, Size: m.host.Sink.BaseCredit()})
	for _, peer := range m.Peers.Handled() {
		if m.Peers.State(peer).Evicts() {
			l.announce(peer)
		}
	}
	if m.leaving {
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindBye})
	}
	m.host.Engine.Wake()
}

var errPeerClosed = errors.New("it closed the connection")

// disconnect closes a connection that has broken. A break does not show which rank is dead: the peer may have crashed,
// or may have evicted this rank, or both ranks may be healthy. So the link dials the peer to find out.
func (l *peerLink) disconnect(cause error) {
	m := l.mesh
	if l.wasUnacknowledged() {
		m.suspectPartition()
	}
	l.close()
	switch {
	case m.leaving:
		// Closing is how the peer answers kindBye. The peer may still communicate with other ranks of this node,
		// so its state in the node's failure table stays as it is.
		m.host.Sink.Finalized(l.peer)
	case m.Peers.State(l.peer) == failure.Alive && !m.Peers.Evicted():
		l.breakErr = cause
		l.startDial(broken, requestArbitrate)
	}
}

// close stops all of the link's activity, and discards unwritten output. It may be called in any state.
func (l *peerLink) close() {
	l.stopDial()
	l.stopProbe()
	l.unacceptedTicks = 0
	if l.state == connected {
		l.setBlocked(false)
		// Closing the socket would not remove it from the epoll set while a child between fork and exec holds a copy.
		_ = l.epollControl(unix.EPOLL_CTL_DEL, 0)
		_ = unix.Close(l.fd)
		l.mesh.connected = slices.DeleteFunc(l.mesh.connected, func(other *peerLink) bool { return other == l })
	}
	l.state = closed
	l.output = nil
}

func (l *peerLink) epollControl(op int, events uint32) error {
	return unix.EpollCtl(l.mesh.epoll, op, l.fd, &unix.EpollEvent{Events: events, Fd: int32(l.peer)})
}
