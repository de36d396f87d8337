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

// server is the goroutine that acts on this rank's part for the ranks that cannot map it.
// It takes one request at a time, so the rest wait within the budget or with their senders.
type server struct {
	*window
	own     *target
	update  updater // nil if the elements are not numbers
	stopped sync.WaitGroup

	refused map[int]outcome // by origin: the first update out of range since its last flush
	proxies map[int]*lockProxy

	// Replies that are still leaving, what each refers to, and the memory that all hold.
	replies       []transport.Request
	sources       []replySource
	bufferedBytes int
}

// replySource is where the data of a reply lies.
type replySource struct {
	reader   int // the rank for which it is read from the window as it leaves, or noReader
	buffered int // its length, if it has memory of its own
}

const noReader = -1

// The server stops taking requests while so many replies are leaving.
const (
	maxReplies       = 256
	maxBufferedBytes = 4 * size.MiB
)

// updater does an atomic call. It returns false if the operator or the payload does not suit the call.
type updater func(w *window, t *target, h *header, payload, old []byte) bool

func updaterFor(kind reflect.Kind) updater {
	return map[reflect.Kind]updater{
		reflect.Int: update[int], reflect.Int8: update[int8], reflect.Int16: update[int16],
		reflect.Int32: update[int32], reflect.Int64: update[int64],
		reflect.Uint: update[uint], reflect.Uint8: update[uint8], reflect.Uint16: update[uint16],
		reflect.Uint32: update[uint32], reflect.Uint64: update[uint64], reflect.Uintptr: update[uintptr],
		reflect.Float32: update[float32], reflect.Float64: update[float64],
	}[kind]
}

func update[T comm.Number](w *window, t *target, h *header, payload, result []byte) bool {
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
			if dead[failure.Rank] { // each death is told once, and then only when nobody is left
				s.endProxies(errOriginGone)
				return
			}
			dead[failure.Rank] = true
		}
	}
}

// serveOne waits for a request from a source, and handles it.
func (s *server) serveOne(m *message, source int) error {
	// Closing the window closes the channel, which ends this without cutting a request short.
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
	s.leave()
	return nil
}

// drain handles the last requests of an origin that is gone, and only then ends its claim.
// They may hold its release, and none of them may come after the next holder's.
func (s *server) drain(m *message, origin int) {
	var err error
	for err == nil || errors.Is(err, comm.ErrCut) {
		err = s.serveOne(m, origin)
	}
	s.endProxy(origin, errOriginGone)
}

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

// access does an operation, unless it is out of range. The origin has checked that, but is not trusted with this memory.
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

// reply does not wait for the origin to take the data, so a slow one holds up nobody else until the limits are reached.
func (s *server) reply(origin int, h *header, data []byte, source replySource) {
	if h.Reply == 0 {
		return
	}
	s.replies = append(s.replies, s.channel.Isend(bytesOf(data), origin, int(h.Reply), transport.Standard))
	s.sources, s.bufferedBytes = append(s.sources, source), s.bufferedBytes+source.buffered
	for len(s.replies) > maxReplies || s.bufferedBytes > maxBufferedBytes {
		if done, _ := transport.TestAll(s.replies); done {
			s.replies, s.sources, s.bufferedBytes = s.replies[:0], s.sources[:0], 0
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
