package tcplink

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

type state uint8

const (
	idle     state = iota
	dialling       // or waiting for the peer's call, which has priority
	connected
	disconnected // the connection broke, and a call is to show which end has failed
	ended
)

// link is the connection to one peer. On the wire, each frame's head is followed directly by its payload.
type link struct {
	mesh    *Mesh
	peer    int
	state   state
	fd      int
	address netip.Addr // of the connection's other end

	stopDialling context.CancelFunc
	dialled      <-chan struct{} // closed by stopDialling
	dialError    error           // of the latest attempt
	breakCause   error           // why the link is disconnected

	output     []byte // taken from the machine and not yet written
	isDirty    bool
	blocked    bool       // the socket is full, and epoll will say when it is not
	writeError unix.Errno // reading acts on it, after the last of what the peer sent

	partial [match.FrameSize]byte // the start of a head
	have    int

	liveness
}

const (
	// Up to copyLimit, copying a payload next to other frames is cheaper than a system call of its own.
	copyLimit   = 16 * size.KiB
	outputLimit = 48 * size.KiB
	// An empty buffer up to keptOutput stays, so that small messages allocate nothing.
	keptOutput = size.KiB
	// From directFrom, a payload is read straight into the buffer of its receive.
	directFrom = 4 * size.KiB
)

// Write implements match.Writer.
func (l *link) Write(head *match.Frame, payload []byte) (taken int, ok bool) {
	if len(l.output) >= outputLimit {
		l.flush(nil)
	}
	if l.state != connected || l.blocked || l.writeError != 0 {
		return 0, false
	}
	if head != nil {
		l.output = slices.Grow(l.output, match.FrameSize)[:len(l.output)+match.FrameSize]
		head.Encode((*[match.FrameSize]byte)(l.output[len(l.output)-match.FrameSize:]))
	}
	if len(payload) > copyLimit {
		taken = l.flush(payload)
		return taken, taken > 0 || head != nil
	}
	l.output = append(l.output, payload...)
	l.markDirty()
	return len(payload), true
}

func (l *link) markDirty() {
	if !l.isDirty {
		l.isDirty = true
		l.mesh.dirty = append(l.mesh.dirty, l)
	}
}

// flush writes the output and then a payload, and returns how much of the payload the socket took.
func (l *link) flush(payload []byte) int {
	if l.state != connected || l.blocked || l.writeError != 0 || len(l.output)+len(payload) == 0 {
		return 0
	}
	n, errno := send(l.fd, l.output, payload)
	if errno != 0 && errno != unix.EAGAIN {
		l.writeError = errno
		_ = unix.Shutdown(l.fd, unix.SHUT_RD)
		return 0
	}
	if n < len(l.output)+len(payload) {
		l.setBlocked(true)
	}
	own := min(n, len(l.output))
	l.output = l.output[:copy(l.output, l.output[own:])]
	return n - own
}

func (l *link) setBlocked(blocked bool) {
	if blocked == l.blocked {
		return
	}
	l.blocked = blocked
	events := uint32(unix.EPOLLIN)
	if blocked {
		events |= unix.EPOLLOUT
		l.mesh.blocked++
	} else {
		l.mesh.blocked--
	}
	_ = l.watch(unix.EPOLL_CTL_MOD, events) // changing an entry takes no memory, so it cannot fail
}

func (l *link) watch(op int, events uint32) error {
	return unix.EpollCtl(l.mesh.epoll, op, l.fd, &unix.EpollEvent{Events: events, Fd: int32(l.peer)})
}

var errHungUp = errors.New("it closed the connection")

// read reads once, and reports whether that changed anything.
func (l *link) read() bool {
	machine := l.mesh.host.Sink
	into := machine.Destination(l.peer)
	direct := len(into) >= directFrom
	if !direct {
		into = l.mesh.input
	}
	n, errno := receive(l.fd, into)
	switch {
	case errno == unix.EAGAIN:
		return false
	case errno != 0:
		l.disconnect(errno)
	case n == 0 && l.writeError == unix.ECONNRESET:
		l.disconnect(l.writeError)
	case n == 0:
		l.disconnect(errHungUp)
	case direct:
		l.heard = true
		machine.Filled(l.peer, n)
	default:
		l.heard = true
		if err := l.parse(into[:n]); err != nil {
			l.end()
			l.mesh.Peers.Record(l.peer, failure.Failed, err.Error())
		}
	}
	return true
}

func (l *link) parse(data []byte) (err error) {
	machine, head := l.mesh.host.Sink, &l.mesh.head
	if missing := min(machine.PayloadRemaining(l.peer), len(data)); missing > 0 {
		err, data = machine.Continue(l.peer, data[:missing]), data[missing:]
	}
	for err == nil && len(data) > 0 && l.state == connected {
		n := copy(l.partial[l.have:], data)
		if l.have, data = l.have+n, data[n:]; l.have < match.FrameSize {
			return nil
		}
		l.have = 0
		if head.Decode(&l.partial); head.Kind >= match.FirstLinkKind {
			err = l.onLinkFrame(head)
		} else {
			n = int(min(head.PayloadSize(), uint64(len(data))))
			err, data = machine.Receive(l.peer, head, data[:n]), data[n:]
		}
	}
	return err
}

func (l *link) onLinkFrame(f *match.Frame) error {
	m := l.mesh
	switch {
	case f.Kind == kindPing:
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindPong})
	case f.Kind == kindPong:
	case f.Kind == kindPeerFailed && f.ID < uint64(m.Size) && failure.State(f.Size).Evicts():
		m.onPeerFailed(l.peer, int(f.ID), failure.State(f.Size))
	case f.Kind == kindBye:
		l.flush(nil)
		l.end()
		m.Peers.Record(l.peer, failure.Left, "")
	default:
		return fmt.Errorf("protocol error: frame %+v", *f)
	}
	return nil
}

// disconnect closes a connection that has broken. That does not show who is dead: the peer may have crashed, or have evicted
// this rank, or be as well as this rank is. So the link calls the peer to find out. It never carries frames again.
func (l *link) disconnect(cause error) {
	m := l.mesh
	if l.wasUnacknowledged() {
		m.suspectPartition()
	}
	l.end()
	switch {
	case m.leaving:
		// Hanging up is the peer's answer. It may still have business with this rank's neighbours, so they are not told.
		m.host.Sink.Finalized(l.peer)
	case m.Peers.State(l.peer) == failure.Alive && !m.Peers.Evicted():
		l.breakCause = cause
		l.startDialling(disconnected)
	}
}

func (l *link) hangUp() {
	if l.stopDialling != nil {
		l.stopDialling()
	}
}

func (l *link) end() {
	l.hangUp()
	l.stopProbe()
	l.ignored = 0
	if l.state == connected {
		l.setBlocked(false)
		// Closing alone would leave the entry, were a child between fork and exec.
		_ = l.watch(unix.EPOLL_CTL_DEL, 0)
		_ = unix.Close(l.fd)
		l.mesh.live = slices.DeleteFunc(l.mesh.live, func(other *link) bool { return other == l })
	}
	l.state, l.output = ended, nil
}
