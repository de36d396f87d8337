package rma

import (
	"context"
	"errors"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// This file has the server's handling of requests. Each method runs as a handler: see group.Handlers.

// onRequest handles the message in s.request. It reports false if the server's goroutine has to wait before the next.
func (s *server) onRequest(status transport.Status) bool {
	if status.Count < headerSize {
		return true
	}
	origin, h := status.Source, s.request.header()
	switch {
	case h.Call == callOriginGone && origin == s.rank:
		gone := int(h.Offset)
		s.remainder = func() error {
			s.drain(gone)
			return nil
		}
	case s.isClosed():
		s.remainder = func() error {
			s.channel.Close() // the shared window is gone, so let the origins fail rather than wait
			return comm.ErrClosed
		}
	case h.Call == callLock || h.Call == callTryLock:
		s.startProxy(origin, *h)
	case h.Call == callEndPut:
		s.endPut(largePut{origin: origin, tag: int(h.Offset)})
	case h.Call == callUnlock || h.Call == callFlush:
		if h.Call == callUnlock {
			s.endProxy(origin, errUnlocked)
		}
		s.replyOutcome(origin, h, s.refused[origin])
		delete(s.refused, origin)
	case h.Call == callPutSubarray || h.Call == callGetSubarray:
		s.accessSubarray(origin, h, s.request.bytes()[headerSize:status.Count])
	default:
		s.access(origin, h, s.request.bytes()[headerSize:status.Count])
	}
	if s.hasTooManyReplies() {
		s.dropFinishedReplies()
	}
	return s.remainder == nil && !s.hasTooManyReplies()
}

// access does a Put, Get or atomic operation. The origin has already checked the range, but a faulty origin must not be
// able to corrupt this process.
func (s *server) access(origin int, h *header, payload []byte) {
	memory, unit := s.own.memory, int64(s.elemSize)
	if h.Call == callPut || h.Call == callPutLarge {
		unit = 1
	}
	length := int64(len(memory)) / unit
	if h.Offset < 0 || h.Count < 0 || h.Offset > length || h.Count > length-h.Offset || s.own.readOnly && h.updates() {
		s.refuse(origin, h)
		return
	}
	memory = memory[h.Offset*unit:][:h.Count*unit]
	switch {
	case h.Call == callPut:
		copy(memory, payload)
	case h.Call == callPutLarge:
		s.receiveData(origin, h, memory)
	case h.Call == callGet:
		s.reply(origin, h, memory, replySource{reader: origin})
	case s.update == nil || len(memory) > maxPayload:
		s.refuse(origin, h)
	case h.Call == callAccumulate:
		s.updateAtomically(origin, h, payload, nil)
	case h.Call == callGetAccumulate || h.Call == callCompareAndSwap:
		s.updateAtomically(origin, h, payload, s.takeReplyBuffer(len(memory)))
	default:
		s.refuse(origin, h)
	}
}

// takeReplyBuffer returns memory for the old values of an atomic request, aligned for any element.
func (s *server) takeReplyBuffer(length int) []byte {
	buffer := s.spareReply
	s.spareReply = nil
	if len(buffer) < length {
		buffer = elem.Bytes(make([]uint64, (length+7)/8))
	}
	return buffer[:length]
}

// receiveData posts the receive for the data of a callPutLarge. The origin learns the outcome from its own send.
func (s *server) receiveData(origin int, h *header, into []byte) {
	if h.Reply < tagReplies { // with such a tag, the receive could take a request
		return
	}
	put := largePut{origin: origin, tag: int(h.Reply)}
	s.puts[put] = s.group.HandlerRecv(s.channel, bytesOf(into), origin, put.tag, func(transport.Status, error) { delete(s.puts, put) })
}

// endPut withdraws the receive of a callPutLarge, unless it has already ended.
func (s *server) endPut(put largePut) {
	if receive, posted := s.puts[put]; posted {
		s.group.HandlerWithdraw(receive)
		delete(s.puts, put)
	}
}

// refuse answers a request that the server cannot do. If the origin expects no reply, the answer to its next callFlush or
// callUnlock reports the refusal.
func (s *server) refuse(origin int, h *header) {
	switch {
	case h.Call == callPutLarge:
		s.receiveData(origin, h, nil)
	case h.Reply != 0:
		s.reply(origin, h, nil, replySource{reader: noReader})
		return
	}
	if s.refused[origin].Problem == noProblem {
		s.refused[origin] = outcome{Problem: outOfRange, Offset: h.Offset, Count: h.Count}
	}
}

// noWait is a context that has ended. With it an update spins briefly for the bulk lock, and then gives up.
var noWait = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// updateAtomically does an atomic request, or leaves it to the server's goroutine if another rank is updating the part.
func (s *server) updateAtomically(origin int, h *header, payload, old []byte) {
	err := context.Canceled
	// Taking over from a dead local peer calls the transport, which a handler must not do.
	if !slices.ContainsFunc(s.localPeers, s.group.HasFailed) {
		err = s.update(noWait, s.window, s.own, h, payload, old)
	}
	if !errors.Is(err, context.Canceled) {
		s.finishUpdate(origin, h, old, err)
		return
	}
	s.remainder = func() error {
		err := s.update(s.lifetime, s.window, s.own, h, payload, old)
		s.group.RunAsHandler(func() { s.finishUpdate(origin, h, old, err) })
		return nil
	}
}

func (s *server) finishUpdate(origin int, h *header, old []byte, err error) {
	if err != nil {
		s.refuse(origin, h)
		return
	}
	inFlight := s.reply(origin, h, old, replySource{reader: noReader, buffered: cap(old)})
	if !inFlight && old != nil {
		s.spareReply = old[:cap(old)]
	}
}

// reply starts sending a reply, if the request asks for one. It reports whether the send still uses data.
func (s *server) reply(origin int, h *header, data []byte, source replySource) (inFlight bool) {
	if h.Reply <= 0 {
		return false
	}
	return s.trackReply(s.group.HandlerSend(s.channel, bytesOf(data), origin, int(h.Reply)), source)
}

// trackReply adds the request of a reply to s.replies, unless the reply has left at once. It reports whether the reply is in flight.
func (s *server) trackReply(request transport.Request, source replySource) (inFlight bool) {
	if request == (transport.Request{}) {
		return false
	}
	s.replies = append(s.replies, sentReply{request, source})
	s.bufferedBytes += source.buffered
	return true
}

// success is the usual outcome, as a reply. Nothing writes to it.
var success = bufferFor(outcome{}).Bytes

func (s *server) replyOutcome(origin int, h *header, result outcome) {
	data := success
	if result != (outcome{}) {
		data = bufferFor(result).Bytes
	}
	s.reply(origin, h, data, replySource{reader: noReader})
}

func (s *server) dropFinishedReplies() {
	s.replies = slices.DeleteFunc(s.replies, func(r sentReply) bool {
		finished := s.group.HandlerTest(r.request)
		if finished {
			s.bufferedBytes -= r.buffered
		}
		return finished
	})
}

// takeReads removes and returns the replies that are still reading the window for an origin.
func (s *server) takeReads(origin int) (reads []transport.Request) {
	s.dropFinishedReplies()
	s.replies = slices.DeleteFunc(s.replies, func(r sentReply) bool {
		if r.reader == origin {
			reads = append(reads, r.request)
		}
		return r.reader == origin
	})
	return reads
}
