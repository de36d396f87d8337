package tcplink

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// This file is the data path of a connected link. On the wire, each frame's header is followed directly by its payload.
// The caller of every function here holds the engine's lock.

// The frames that links exchange among themselves. They never reach the sink.
const (
	kindPing       = match.FirstLinkKind + iota // asks for a kindPong
	kindPong                                    // shows that the sender runs
	kindPeerFailed                              // the rank in ID is dead, and Size is its failure.State
	kindBye                                     // the sender ends normally; the receiver answers by closing the connection
)

const (
	// maxCopiedPayload is the size up to which copying a payload into the output is cheaper than a system call of its own.
	maxCopiedPayload = 16 * size.KiB
	// flushThreshold is the amount of output at which Write flushes before it takes more.
	flushThreshold = 48 * size.KiB
	// maxPackedOutput is the amount of output up to which WritePacked packs, before it flushes.
	maxPackedOutput = 128 * size.KiB
	// maxIdleOutput is the largest output buffer that an idle link keeps, so that small messages allocate nothing.
	maxIdleOutput = size.KiB
	// minDirectRead is the size from which a payload is read straight into the buffer of its receive.
	minDirectRead = 4 * size.KiB
)

// EagerLimit implements match.EagerLimiter. Up to this size, a copy through the unexpected queue costs less than the round
// trip and the three control frames of a rendezvous.
func (*peerLink) EagerLimit() int { return 256 * size.KiB }

func (l *peerLink) writable() bool { return l.state == connected && !l.blocked && l.writeErr == 0 }

// Write implements match.Writer. It gathers small frames for Mesh.Flush, and writes a large payload at once, without a copy.
func (l *peerLink) Write(header *match.Frame, payload []byte) (taken int, ok bool) {
	begun := l.beginWrite(header)
	if !begun {
		return 0, false
	}
	if len(payload) > maxCopiedPayload {
		taken = l.flush(payload)
		return taken, taken > 0 || header != nil
	}
	l.output = append(l.output, payload...)
	l.markDirty()
	return len(payload), true
}

// WritePacked implements match.Writer. It packs into the output, and flushes that whenever it is full.
func (l *peerLink) WritePacked(header *match.Frame, payload *strided.Cursor, length int) (taken int, ok bool) {
	for taken < length && l.beginWrite(header) {
		n := min(length-taken, maxPackedOutput-len(l.output))
		payload.Pack(l.extendOutput(n))
		taken += n
		header = nil
		l.markDirty()
	}
	return taken, taken > 0
}

// beginWrite makes room in the output, and adds the header unless that is nil. It reports false if the link takes nothing now.
func (l *peerLink) beginWrite(header *match.Frame) bool {
	if len(l.output) >= flushThreshold {
		l.flush(nil)
	}
	if !l.writable() {
		return false
	}
	if header != nil {
		header.Encode((*[match.FrameSize]byte)(l.extendOutput(match.FrameSize)))
	}
	return true
}

// extendOutput adds n bytes to the output, for the caller to fill.
func (l *peerLink) extendOutput(n int) []byte {
	start := len(l.output)
	l.output = slices.Grow(l.output, n)[:start+n]
	return l.output[start:]
}

func (l *peerLink) markDirty() {
	if !l.isDirty {
		l.isDirty = true
		l.mesh.dirty = append(l.mesh.dirty, l)
	}
}

// flush writes the output and then a payload with one system call. It returns how much of the payload the socket took.
func (l *peerLink) flush(payload []byte) int {
	if !l.writable() || len(l.output)+len(payload) == 0 {
		return 0
	}
	n, errno := send(l.fd, l.output, payload)
	if errno != 0 && errno != unix.EAGAIN {
		// The peer's last frames may still wait in the socket. After this shutdown, read gets them and then the end of the stream.
		l.writeErr = errno
		_ = unix.Shutdown(l.fd, unix.SHUT_RD)
		return 0
	}
	if n < len(l.output)+len(payload) {
		l.setBlocked(true)
	}
	fromOutput := min(n, len(l.output))
	l.output = l.output[:copy(l.output, l.output[fromOutput:])]
	return n - fromOutput
}

// setBlocked records whether the socket is full, and asks epoll for EPOLLOUT only while it is.
func (l *peerLink) setBlocked(blocked bool) {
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
	_ = l.epollControl(unix.EPOLL_CTL_MOD, events) // changing an entry allocates nothing, so it cannot fail
}

// read reads from the socket once. It reports whether data has arrived or the connection has ended.
func (l *peerLink) read() bool {
	sink := l.mesh.host.Sink
	buffer := sink.Destination(l.peer)
	direct := len(buffer) >= minDirectRead
	if !direct {
		buffer = l.mesh.input
	}
	n, errno := receive(l.fd, buffer)
	switch {
	case errno == unix.EAGAIN:
		return false
	case errno != 0:
		l.disconnect(errno)
	case n == 0 && l.writeErr == unix.ECONNRESET: // the kernel reports a reset only once, and flush has had it
		l.disconnect(l.writeErr)
	case n == 0:
		l.disconnect(errPeerClosed)
	case direct:
		l.heard = true
		sink.Filled(l.peer, n)
	default:
		l.heard = true
		if err := l.parse(buffer[:n]); err != nil {
			l.close()
			l.mesh.Peers.Record(l.peer, failure.Failed, err.Error())
		}
	}
	return true
}

// parse delivers the frames in the next piece of the stream. The piece may begin and end anywhere in a frame.
func (l *peerLink) parse(data []byte) (err error) {
	sink := l.mesh.host.Sink
	frame := &l.mesh.frame
	if n := min(sink.PayloadRemaining(l.peer), len(data)); n > 0 {
		err = sink.Continue(l.peer, data[:n])
		data = data[n:]
	}
	for err == nil && len(data) > 0 && l.state == connected {
		n := copy(l.header[l.headerLen:], data)
		l.headerLen += n
		data = data[n:]
		if l.headerLen < match.FrameSize {
			return nil
		}
		l.headerLen = 0
		frame.Decode(&l.header)
		if frame.Kind >= match.FirstLinkKind {
			err = l.onLinkFrame(frame)
			continue
		}
		n = int(min(frame.PayloadSize(), uint64(len(data))))
		err = sink.Receive(l.peer, frame, data[:n])
		data = data[n:]
	}
	return err
}

func (l *peerLink) onLinkFrame(f *match.Frame) error {
	m := l.mesh
	switch {
	case f.Kind == kindPing:
		m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindPong})
	case f.Kind == kindPong: // read has already set l.heard
	case f.Kind == kindPeerFailed && f.ID < uint64(m.Size) && failure.State(f.Size).Evicts():
		m.onPeerFailed(l.peer, int(f.ID), failure.State(f.Size))
	case f.Kind == kindBye:
		l.flush(nil)
		l.close()
		m.Peers.Record(l.peer, failure.Left, "")
	default:
		return fmt.Errorf("protocol error: frame %+v", *f)
	}
	return nil
}

// announce tells the peer that a rank is dead.
func (l *peerLink) announce(dead int) {
	m := l.mesh
	m.host.Sink.SendFrame(l.peer, match.Frame{Kind: kindPeerFailed, ID: uint64(dead), Size: uint64(m.Peers.State(dead))})
}
