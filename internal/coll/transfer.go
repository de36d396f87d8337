package coll

import (
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// These are the sends and receives of the algorithms. Each does nothing after a fatal error, for ProcNull, and for a
// rank that has no message in the current segment. After starting a transfer, the caller must call waitAll before it
// reuses the buffer or ends the collective. A resumable call goes through its journal, in which a blocking transfer is a
// start and a wait.

const (
	// longMessage is the length from which a message is worth a request.
	longMessage = size.KiB
	// bufferedFrom is the fewest bytes, over all receivers, for which the send buffer is faster than the rings.
	bufferedFrom = 8 * size.KiB
	// maxPeers is the most ranks with which a collective has transfers in flight, however many ranks there are.
	maxPeers = 32
)

// transfer is a non-blocking send or receive that is in flight.
type transfer struct {
	request    transport.Request
	receiving  bool
	tag, bytes int // what a receive expects
}

// buffer returns data as a message buffer, or an empty buffer after a mismatch.
func (s *callState) buffer(data []byte) transport.Buffer {
	if s.mismatchErr != nil {
		data = nil
	}
	return transport.Buffer{Bytes: data, Elem: int(s.datatype)}
}

func (s *callState) sendTag() int {
	if s.mismatchErr != nil {
		return s.tag | mismatchBit
	}
	return s.tag
}

// send returns once data may be reused.
func (s *callState) send(data []byte, to int) {
	switch {
	case !s.sendsTo(to) || s.sendBufferedTo(data, to):
	case s.journal != nil:
		_, s.fatalErr = s.waitOrSuspend(s.isendOnce(data, to))
	default:
		s.countSent(data, 1)
		s.fatalErr = s.channel.Send(s.ctx, s.buffer(data), to, s.sendTag(), transport.Standard)
	}
}

// recv returns the tag of the message, or 0 if there is none.
func (s *callState) recv(data []byte, from int) (tag int) {
	if !s.receivesFrom(from) {
		return 0
	}
	var status transport.Status
	var err error
	if s.journal != nil {
		status, err = s.waitOrSuspend(s.irecvOnce(data, from))
	} else {
		status, err = s.channel.Recv(s.ctx, s.buffer(data), from, transport.AnyTag)
	}
	s.checkReceived(status, err, s.tag, len(data))
	return status.Tag
}

// exchange sends to one rank and receives from another at the same time.
func (s *callState) exchange(send []byte, to int, recv []byte, from int) {
	switch {
	case !s.sendsTo(to) || !s.receivesFrom(from):
		s.send(send, to)
		s.recv(recv, from)
	case s.sendBufferedTo(send, to):
		s.recv(recv, from)
	case s.journal != nil:
		sending := s.isendOnce(send, to)
		s.recv(recv, from)
		if s.fatalErr == nil {
			_, s.fatalErr = s.waitOrSuspend(sending)
		}
	default:
		s.countSent(send, 1)
		status, err := s.channel.Sendrecv(s.ctx, s.buffer(send), to, s.sendTag(), s.buffer(recv), from, transport.AnyTag)
		s.checkReceived(status, err, s.tag, len(recv))
	}
}

// startSend starts a send, and never waits for the receiver.
func (s *callState) startSend(data []byte, to int) {
	if s.sendsTo(to) && !s.sendBufferedTo(data, to) {
		s.isend(data, to)
	}
}

// startMulticast is startSend to several ranks, which share one copy if they are all on this node.
func (s *callState) startMulticast(data []byte, ranks []int) {
	if len(ranks) > 0 && s.sendsTo(ranks[0]) && !s.sendBuffered(data, ranks) {
		for _, to := range ranks {
			s.isend(data, to)
		}
	}
}

func (s *callState) isend(data []byte, to int) {
	var request transport.Request
	if s.journal != nil {
		request = s.isendOnce(data, to)
	} else {
		s.countSent(data, 1)
		request = s.channel.Isend(s.buffer(data), to, s.sendTag(), transport.Standard)
	}
	s.sequence.inFlight = append(s.sequence.inFlight, transfer{request: request})
}

// sendOverlapped starts the send of a long message, so that several can travel at once. It sends a short one blocking,
// which costs less.
func (s *callState) sendOverlapped(data []byte, to int) {
	if len(data) < longMessage {
		s.send(data, to)
	} else {
		s.startSend(data, to)
	}
}

// recvOverlapped is the receive that corresponds to sendOverlapped.
func (s *callState) recvOverlapped(data []byte, from int) {
	if len(data) < longMessage {
		s.recv(data, from)
	} else if s.receivesFrom(from) {
		s.sequence.inFlight = append(s.sequence.inFlight, transfer{s.irecv(data, from), true, s.tag, len(data)})
	}
}

func (s *callState) irecv(data []byte, from int) transport.Request {
	if s.journal != nil {
		return s.irecvOnce(data, from)
	}
	return s.channel.Irecv(s.buffer(data), from, transport.AnyTag)
}

func (s *callState) wait(request transport.Request) (transport.Status, error) {
	if s.journal != nil {
		return s.waitOrSuspend(request)
	}
	return request.Wait(s.ctx)
}

// worthBuffering reports whether the extra copy into this rank's send buffer pays. It does if it saves waiting for a
// receiver that has no core, or saves several receivers a system call.
func (s *callState) worthBuffering(data []byte, receivers int) bool {
	if len(data) < longMessage || len(data)*receivers < bufferedFrom || len(data) > lane.MaxBuffered {
		return false
	}
	oversubscribed := s.sequence.group.Oversubscribed()
	if oversubscribed && s.call().isOneWay() {
		return true
	}
	// A sender that waits for its receivers anyway saves only a time slice, which is less than a long copy takes.
	pays := receivers > 1 || oversubscribed && len(data) <= lane.MaxBuffered/2
	return pays && !isShared(data)
}

// isShared reports whether data lies in shared memory, from which local receivers copy directly.
func isShared(data []byte) bool {
	_, shared := sharedbuf.Locate(data)
	return shared
}

// sendBuffered sends through the send buffer if that pays, and reports whether it did. The receivers see an ordinary
// message either way. A resumable call does without, since it may not wait for room.
func (s *callState) sendBuffered(data []byte, ranks []int) bool {
	if !s.ok() || s.journal != nil || !s.worthBuffering(data, len(ranks)) {
		return false
	}
	sent := s.sequence.group.SendBuffered(lane.Collectives, s.buffer(data), ranks, s.tag, s.call().isOneWay())
	if sent {
		s.countSent(data, len(ranks))
	}
	return sent
}

// sendBufferedTo is sendBuffered for one rank. It does not wait for room if that rank is on another node.
func (s *callState) sendBufferedTo(data []byte, to int) bool {
	q := s.sequence
	if len(data) < bufferedFrom || !q.layout.node.has(q.layout.position(to)) {
		return false
	}
	q.receiver[0] = to
	return s.sendBuffered(data, q.receiver[:])
}

func (s *callState) countSent(data []byte, messages int) {
	s.sequence.sent.Messages += messages
	s.sequence.sent.Bytes += messages * len(data)
}

// limitInFlight waits for the transfers if there are maxPeers of them. It is for a rank whose peers can finish those
// transfers without any that it has yet to start.
func (s *callState) limitInFlight() {
	if len(s.sequence.inFlight) >= maxPeers {
		s.waitAll()
	}
}

// waitAll waits for all transfers. When it returns, none of them uses its buffer any more, even after an error.
func (s *callState) waitAll() {
	q := s.sequence
	rest := q.inFlight
	q.inFlight = q.inFlight[:0]
	for len(rest) > 0 && s.fatalErr == nil {
		t := &rest[0]
		status, err := s.wait(t.request)
		if t.receiving {
			s.checkReceived(status, err, t.tag, t.bytes)
		} else {
			s.fatalErr = err
		}
		if s.fatalErr == nil { // otherwise the transfer may still be in flight
			rest = rest[1:]
		}
	}
	if len(rest) == 0 || s.isSuspended() {
		return
	}
	// Closing the channel, which end would do anyway, finishes every request.
	s.channel.Close()
	for _, t := range rest {
		_, _ = t.request.Wait(s.ctx)
	}
}
