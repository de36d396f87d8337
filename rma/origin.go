package rma

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// remote is what is under way to a target that this rank reaches by messages.
type remote struct {
	// Updates are counted once they are sent: flushed <= sent.
	sent, flushed atomic.Uint64

	mu       sync.Mutex
	requests map[*pending]struct{}
}

func (w *window) send(ctx context.Context, t *target, h header, payload []byte) error {
	m, _ := messages.Get().(*message)
	defer messages.Put(m)
	*m.header() = h
	length := headerSize + copy(m.bytes()[headerSize:], payload)
	return ownError(w.channel.Send(ctx, bytesOf(m.bytes()[:length]), t.rank, tagRequest, transport.Standard))
}

// update sends data that needs no reply, a piece at a time.
func (w *window) update(ctx context.Context, t *target, h header, offset int, data []byte) error {
	unit := w.elem
	if h.Call == callPut {
		unit, offset = 1, offset*w.elem
	}
	for h.Offset = int64(offset); len(data) > 0; h.Offset += h.Count {
		piece := data[:min(len(data), maxPayload)]
		h.Count, data = int64(len(piece)/unit), data[len(piece):]
		if err := w.send(ctx, t, h, piece); err != nil {
			return err
		}
		t.sent.Add(1)
	}
	return nil
}

// ask sends a request, and waits for its reply.
func (w *window) ask(ctx context.Context, t *target, h header, payload, reply []byte) error {
	h.Reply = w.nextReply(h.Call)
	if err := w.send(ctx, t, h, payload); err != nil {
		return err
	}
	return w.awaitReply(ctx, t, h, reply)
}

func (w *window) awaitReply(ctx context.Context, t *target, h header, reply []byte) error {
	status, err := w.channel.Recv(ctx, bytesOf(reply), t.rank, int(h.Reply))
	if err != nil && ctx.Err() != nil && !errors.Is(err, comm.ErrCut) {
		w.discardReply(t, h)
	}
	return t.checkReply(h, len(reply), status, err)
}

// discardReply leaves a receive that is too short for the reply, so that neither rank is left holding it.
func (w *window) discardReply(t *target, h header) {
	w.channel.Irecv(bytesOf(nil), t.rank, int(h.Reply))
}

func (t *target) checkReply(h header, want int, status transport.Status, err error) error {
	if err == nil && status.Count != want {
		return &RangeError{Target: t.rank, Offset: int(h.Offset), Count: int(h.Count), Length: t.length}
	}
	return ownError(err)
}

func (o *outcome) err(t *target) error {
	switch o.Problem {
	case fine:
		return nil
	case outOfRange:
		return &RangeError{Target: t.rank, Offset: int(o.Offset), Count: int(o.Count), Length: t.length}
	case holderFailed:
		return &comm.RankFailedError{Rank: int(o.Rank), Reason: fmt.Sprintf("it held the lock on rank %d", t.rank)}
	case holderClosed:
		return &comm.RankFailedError{Rank: int(o.Rank), Reason: fmt.Sprintf("it closed the window while it held the lock on rank %d", t.rank)}
	}
	return &comm.RankLeftError{Rank: t.rank}
}

// flushLocal completes the requests to a target, but not those that other goroutines start meanwhile.
func (w *window) flushLocal(ctx context.Context, t *target) error {
	t.remote.mu.Lock()
	open := slices.Collect(maps.Keys(t.requests))
	t.remote.mu.Unlock()
	for _, request := range open {
		if err := request.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// flush also completes the updates.
func (w *window) flush(ctx context.Context, t *target) error {
	if err := w.flushLocal(ctx, t); err != nil {
		return err
	}
	sent := t.sent.Load()
	if t.flushed.Load() >= sent {
		return nil
	}
	result := make([]outcome, 1)
	if err := w.ask(ctx, t, header{Call: callFlush}, nil, elem.Bytes(result)); err != nil {
		return err
	}
	t.flushed.Store(sent) // a slower flush may lower it again, which costs only a needless one
	return result[0].err(t)
}

func (t *target) isIdle() bool {
	t.remote.mu.Lock()
	defer t.remote.mu.Unlock()
	return len(t.requests) == 0 && t.flushed.Load() >= t.sent.Load()
}

// flushesAtOnce bounds the goroutines with which round trips to many targets overlap.
const flushesAtOnce = 64

// flushAll applies one of the flushes to every target that has something under way.
func (w *window) flushAll(ctx context.Context, flush func(context.Context, *target) error) error {
	var busy []*target
	for _, rank := range w.served {
		if t := &w.targets[rank]; !t.isIdle() {
			busy = append(busy, t)
		}
	}
	if len(busy) == 0 {
		return nil
	}
	return inParallel(busy, func(t *target) error { return flush(ctx, t) })
}

func inParallel(targets []*target, work func(*target) error) error {
	errs := make([]error, len(targets))
	var next atomic.Int64
	drain := func() {
		for i := int(next.Add(1)) - 1; i < len(targets); i = int(next.Add(1)) - 1 {
			errs[i] = work(targets[i])
		}
	}
	var helpers sync.WaitGroup
	for range min(len(targets), flushesAtOnce) - 1 {
		helpers.Go(drain)
	}
	drain()
	helpers.Wait()
	return errors.Join(errs...)
}
