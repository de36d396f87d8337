package rma

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// server is the goroutine that works on this rank's part for the ranks that cannot map it. It handles one request at a
// time, so the other requests wait in the unexpected queue or, without credit, at their senders. Only that goroutine
// uses the fields that change. The methods runProxy and grant run on the goroutines of lock proxies, and use only the fixed fields.
type server struct {
	*window
	own     *targetState
	update  updater        // nil if the elements are not numbers
	stopped sync.WaitGroup // the server and its lock proxies

	refused map[int]outcome    // by origin: the first update that was out of range since the origin's last flush
	proxies map[int]*lockProxy // by origin

	replies       []transport.Request // the sends that may not have finished
	sources       []replySource       // one for each of replies
	bufferedBytes int                 // the sum of sources[i].buffered
}

// replySource says where the data of a reply lies.
type replySource struct {
	reader   int // the origin, if the reply is sent straight from the window; otherwise noReader
	buffered int // the reply's length, if it has a buffer of its own
}

const noReader = -1

// The server stops taking requests while its unfinished replies exceed either limit.
const (
	maxReplies       = 256
	maxBufferedBytes = 4 * size.MiB
)

// updater does an atomic request for one element type. It returns false if the operator or the payload does not suit
// the call.
type updater func(w *window, t *targetState, h *header, payload, old []byte) bool

func updaterFor(kind reflect.Kind) updater {
	return map[reflect.Kind]updater{
		reflect.Int: update[int], reflect.Int8: update[int8], reflect.Int16: update[int16],
		reflect.Int32: update[int32], reflect.Int64: update[int64],
		reflect.Uint: update[uint], reflect.Uint8: update[uint8], reflect.Uint16: update[uint16],
		reflect.Uint32: update[uint32], reflect.Uint64: update[uint64], reflect.Uintptr: update[uintptr],
		reflect.Float32: update[float32], reflect.Float64: update[float64],
	}[kind]
}

func update[T comm.Number](w *window, t *targetState, h *header, payload, result []byte) bool {
	src, op := elem.Slice[T](payload), reduce.Builtin(h.Op)
	var old []T
	if h.Call != callAccumulate {
		old = elem.Slice[T](result)
	}
	var err error
	switch {
	case h.Call == callCompareAndSwap && len(src) == 2 && len(old) == 1:
		old[0], err = compareAndSwap(w.lifetime, w, t, int(h.Offset), src[0], src[1])
	case h.Call == callCompareAndSwap || checkOp[T]("", op, old != nil) != nil:
		return false
	case h.Op == reduce.NoOp:
		err = accumulate(w.lifetime, w, t, int(h.Offset), nil, old, op)
	case len(src) == int(h.Count):
		err = accumulate(w.lifetime, w, t, int(h.Offset), src, old, op)
	default:
		return false
	}
	return err == nil
}

func (w *window) startServer(kind reflect.Kind) {
	w.server = &server{
		window: w, own: &w.targets[w.rank], update: updaterFor(kind), refused: map[int]outcome{}, proxies: map[int]*lockProxy{},
	}
	w.server.stopped.Go(w.server.serve)
}

func (s *server) serve() {
	m := new(message)
	dead := map[int]bool{}
	for {
		err := s.serveOne(m, comm.AnySource)
		if errors.Is(err, comm.ErrClosed) || errors.Is(err, comm.ErrEvicted) {
			s.endProxies(errServerClosed)
			return
		}
		if failure, ok := errors.AsType[*comm.RankFailedError](err); ok {
			if dead[failure.Rank] { // a death is reported again only when no live origin is left
				s.endProxies(errOriginGone)
				return
			}
			dead[failure.Rank] = true
		}
	}
}

// serveOne waits for a request from a source, and handles it.
func (s *server) serveOne(m *message, source int) error {
	// Close ends this receive by closing the channel. A context could cut a request short.
	status, err := s.channel.Recv(context.Background(), bytesOf(m.bytes()), source, tagRequest)
	if err != nil || status.Count < headerSize {
		return err
	}
	if h := m.header(); h.Call == callOriginGone && status.Source == s.rank {
		s.drain(m, int(h.Offset))
		return nil
	}
	if s.enter() != nil {
		s.channel.Close() // the shared window is gone, so let the origins fail rather than wait
		return comm.ErrClosed
	}
	s.handle(status.Source, m.header(), m.bytes()[headerSize:status.Count])
	s.endCall()
	return nil
}

// drain handles the last requests of an origin that has died or closed the window, and only then ends its lock proxy.
// Those requests may include the unlock, and none of them may take effect after those of the next holder.
func (s *server) drain(m *message, origin int) {
	var err error
	for err == nil || errors.Is(err, comm.ErrCut) {
		err = s.serveOne(m, origin)
	}
	s.endProxy(origin, errOriginGone)
}

// handle dispatches one request.
func (s *server) handle(origin int, h *header, payload []byte) {
	switch h.Call {
	case callLock:
		s.startProxy(origin, *h)
	case callUnlock, callFlush:
		if h.Call == callUnlock {
			s.endProxy(origin, errUnlocked)
		}
		s.reply(origin, h, bufferFor(s.refused[origin]).Bytes, replySource{reader: noReader})
		delete(s.refused, origin)
	default:
		if s.access(origin, h, payload) {
			return
		}
		s.reply(origin, h, nil, replySource{reader: noReader})
		if h.Reply == 0 && s.refused[origin].Problem == noProblem {
			s.refused[origin] = outcome{Problem: outOfRange, Offset: h.Offset, Count: h.Count}
		}
	}
}

// access does a Put, Get or atomic operation, and reports false if it refuses the request. The origin has already
// checked the range, but a faulty origin must not be able to corrupt this process.
func (s *server) access(origin int, h *header, payload []byte) bool {
	memory, unit := s.own.memory, int64(s.elemSize)
	if h.Call == callPut {
		unit = 1
	}
	if length := int64(len(memory)) / unit; h.Offset < 0 || h.Count < 0 || h.Offset > length || h.Count > length-h.Offset {
		return false
	}
	memory = memory[h.Offset*unit:][:h.Count*unit]
	switch {
	case s.own.readOnly && h.updates():
		return false
	case h.Call == callPut:
		copy(memory, payload)
	case h.Call == callGet:
		s.reply(origin, h, memory, replySource{reader: origin})
	case s.update == nil || len(memory) > maxPayload:
		return false
	case h.Call == callAccumulate:
		return s.update(s.window, s.own, h, payload, nil)
	case h.Call == callGetAccumulate || h.Call == callCompareAndSwap:
		old := elem.Bytes(make([]uint64, (len(memory)+7)/8))[:len(memory)]
		if !s.update(s.window, s.own, h, payload, old) {
			return false
		}
		s.reply(origin, h, old, replySource{reader: noReader, buffered: len(old)})
	default:
		return false
	}
	return true
}

// reply starts sending a reply, if the request asks for one. It waits only if the unfinished replies exceed the limits,
// so a slow origin usually delays no other.
func (s *server) reply(origin int, h *header, data []byte, source replySource) {
	if h.Reply == 0 {
		return
	}
	s.replies = append(s.replies, s.channel.Isend(bytesOf(data), origin, int(h.Reply), transport.Standard))
	s.sources = append(s.sources, source)
	s.bufferedBytes += source.buffered
	for len(s.replies) > maxReplies || s.bufferedBytes > maxBufferedBytes {
		if done, _ := transport.TestAll(s.replies); done {
			s.replies, s.sources = s.replies[:0], s.sources[:0]
			s.bufferedBytes = 0
			return
		}
		// A reply fails only if its origin has stopped waiting for it.
		i, _, _ := transport.WaitAny(context.Background(), s.replies)
		s.bufferedBytes -= s.sources[i].buffered
		s.replies, s.sources = slices.Delete(s.replies, i, i+1), slices.Delete(s.sources, i, i+1)
	}
}

// takeReads removes and returns the replies that may still be reading the window for an origin.
func (s *server) takeReads(origin int) (reads []transport.Request) {
	kept := 0
	for i, source := range s.sources {
		if source.reader == origin {
			reads = append(reads, s.replies[i])
		} else {
			s.replies[kept], s.sources[kept] = s.replies[i], source
			kept++
		}
	}
	s.replies, s.sources = s.replies[:kept], s.sources[:kept]
	return reads
}
