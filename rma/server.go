package rma

import (
	"context"
	"errors"
	"reflect"
	"sync"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// server works on this rank's part for the ranks that cannot map it. Its requests are active messages: whoever runs the
// progress engine handles them (see group.Handlers). A handler must not wait, so it leaves what would have to wait to the
// server's goroutine, and no further request is handled until that is done. The other requests then wait in the
// unexpected queue or, without credit, at their senders.
//
// The fields that change belong to the handlers, and to the server's goroutine while it is not in group.Serve.
type server struct {
	*window
	own     *targetState
	update  updater        // nil if the elements are not numbers
	stopped sync.WaitGroup // the goroutines of the server and of its lock proxies

	request   *message
	remainder func() error // what a handler has left for the server's goroutine, or nil

	refused map[int]outcome                // by origin: the first update that was out of range since the origin's last flush
	proxies map[int]*lockProxy             // by origin
	puts    map[largePut]transport.Request // the receives into the window that have not ended

	replies       []sentReply // those that may not have finished
	bufferedBytes int         // the sum of replies[i].buffered
	spareReply    []byte      // the buffer of the latest reply that has left at once, or nil
}

// largePut identifies the data of a callPutLarge.
type largePut struct{ origin, tag int }

// sentReply is a reply that could not leave at once.
type sentReply struct {
	request transport.Request
	replySource
}

// replySource says where the data of a reply lies.
type replySource struct {
	reader   int // the origin, if the reply is sent straight from the window; otherwise noReader
	buffered int // the size of the reply's own buffer, if it has one
}

const noReader = -1

// The server stops taking requests while its unfinished replies exceed either limit.
const (
	maxReplies       = 256
	maxBufferedBytes = 4 * size.MiB
)

// updater does an atomic request for one element type. It returns errBadRequest if the operator or the payload does not
// suit the call, and the error of ctx if that ends while another rank updates the part. With an error it has no effect.
type updater func(ctx context.Context, w *window, t *targetState, h *header, payload, old []byte) error

var errBadRequest = errors.New("the request is malformed")

func updaterFor(kind reflect.Kind) updater {
	return map[reflect.Kind]updater{
		reflect.Int: update[int], reflect.Int8: update[int8], reflect.Int16: update[int16],
		reflect.Int32: update[int32], reflect.Int64: update[int64],
		reflect.Uint: update[uint], reflect.Uint8: update[uint8], reflect.Uint16: update[uint16],
		reflect.Uint32: update[uint32], reflect.Uint64: update[uint64], reflect.Uintptr: update[uintptr],
		reflect.Float32: update[float32], reflect.Float64: update[float64],
		reflect.Complex64: update[complex64], reflect.Complex128: update[complex128],
	}[kind]
}

func update[T comm.Reducible](ctx context.Context, w *window, t *targetState, h *header, payload, result []byte) (err error) {
	src, op := elem.Slice[T](payload), reduce.Builtin(h.Op)
	var old []T
	if h.Call != callAccumulate {
		old = elem.Slice[T](result)
	}
	switch {
	case h.Call == callCompareAndSwap && len(src) == 2 && len(old) == 1:
		old[0], err = compareAndSwap(ctx, w, t, int(h.Offset), src[0], src[1])
		return err
	case h.Call == callCompareAndSwap || checkOp[T]("", op, old != nil) != nil:
		return errBadRequest
	case h.Op == reduce.NoOp:
		return accumulate(ctx, w, t, int(h.Offset), nil, old, op)
	case len(src) == int(h.Count):
		return accumulate(ctx, w, t, int(h.Offset), src, old, op)
	}
	return errBadRequest
}

func (w *window) startServer(kind reflect.Kind) {
	w.server = &server{
		window: w, own: &w.targets[w.rank], update: updaterFor(kind), refused: map[int]outcome{}, proxies: map[int]*lockProxy{},
		puts: map[largePut]transport.Request{},
	}
	// The caller waits, or else the goroutine might not get a CPU for as long as the caller polls or computes.
	running := make(chan struct{})
	w.server.stopped.Go(func() {
		close(running)
		w.server.serve()
	})
	<-running
}

// serve is the server's goroutine. Close ends it by closing the channel.
func (s *server) serve() {
	s.request, _ = messages.Get().(*message)
	defer messages.Put(s.request)
	dead := map[int]bool{}
	for {
		err := s.serveUntilBlocked(comm.AnySource)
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

// serveUntilBlocked has the requests from a source handled, until a receive fails or a handler would have to wait. It
// then does that waiting.
func (s *server) serveUntilBlocked(source int) error {
	_, err := s.group.Serve(s.channel, bytesOf(s.request.bytes()), source, tagRequest, s.onRequest)
	if remainder := s.remainder; remainder != nil {
		s.remainder = nil
		err = remainder()
	}
	s.awaitReplies()
	return err
}

// drain handles the last requests of an origin that has died or closed the window, and only then ends its lock proxy.
// Those requests may include the unlock, and none of them may take effect after those of the next holder.
func (s *server) drain(origin int) {
	var err error
	for err == nil || errors.Is(err, comm.ErrCut) {
		err = s.serveUntilBlocked(origin)
	}
	s.group.RunAsHandler(func() { s.endProxy(origin, errOriginGone) })
}

// awaitReplies waits while the unfinished replies exceed the limits. So a slow origin usually delays no other.
func (s *server) awaitReplies() {
	for s.hasTooManyReplies() {
		requests := make([]transport.Request, len(s.replies))
		for i, r := range s.replies {
			requests[i] = r.request
		}
		// A reply fails only if its origin has stopped waiting for it.
		_, _, _ = transport.WaitAny(context.Background(), requests)
		s.group.RunAsHandler(s.dropFinishedReplies)
	}
}

func (s *server) hasTooManyReplies() bool {
	return len(s.replies) > maxReplies || s.bufferedBytes > maxBufferedBytes
}
