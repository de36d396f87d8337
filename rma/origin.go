package rma

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport"
)

// remoteState is what is under way to a target that this rank reaches by messages.
type remoteState struct {
	// Updates are counted once they are sent: flushed <= sent.
	sent, flushed atomic.Uint64

	mu       sync.Mutex
	requests list.List // of *pending, oldest first
}

func (w *window) send(ctx context.Context, t *target, h header, payload []byte) error {
	m, _ := messages.Get().(*message)
	defer messages.Put(m)
	*m.header() = h
	length := headerSize + copy(m.bytes()[headerSize:], payload)
	err := w.channel.Send(ctx, bytesOf(m.bytes()[:length]), t.rank, tagRequest, transport.Standard)
	if err != nil && !h.updates() {
		err = withdrawnError(ctx, err)
	}
	return t.messageError(ctx, err)
}

// sendPiece sends a part of an operation, whose earlier parts have been sent if begun is set.
func (w *window) sendPiece(ctx context.Context, t *target, h header, payload []byte, begun bool) error {
	return w.runStep(ctx, t, begun && h.updates(), func(ctx context.Context) error { return w.send(ctx, t, h, payload) })
}

// sendUpdate sends data that needs no reply, a piece at a time.
func (w *window) sendUpdate(ctx context.Context, t *target, h header, offset int, data []byte) error {
	unit := w.elemSize
	if h.Call == callPut {
		unit, offset = 1, offset*w.elemSize
	}
	for h.Offset = int64(offset); len(data) > 0; h.Offset += h.Count {
		piece := data[:min(len(data), maxPayload)]
		h.Count, data = int64(len(piece)/unit), data[len(piece):]
		if err := w.sendPiece(ctx, t, h, piece, h.Offset != int64(offset)); err != nil {
			return err
		}
		t.sent.Add(1)
	}
	return nil
}

// roundTrip sends a request, and waits for its reply.
func (w *window) roundTrip(ctx context.Context, t *target, h header, payload, reply []byte) error {
	return w.roundTripPiece(ctx, t, h, payload, reply, false)
}

// roundTripPiece is ask for a part of an operation, as sendPiece is.
func (w *window) roundTripPiece(ctx context.Context, t *target, h header, payload, reply []byte, begun bool) error {
	h.Reply = w.nextReplyTag(h.Call)
	if err := w.sendPiece(ctx, t, h, payload, begun); err != nil {
		return err
	}
	err := w.awaitReply(ctx, t, h, reply)
	if err != nil && !h.synchronizes() {
		t.sent.Add(1) // it may still be on its way, so the end of the epoch must wait for it
	}
	return err
}

func (w *window) awaitReply(ctx context.Context, t *target, h header, reply []byte) error {
	var status transport.Status
	var unreceived bool
	err := w.runStep(ctx, t, h.updates(), func(ctx context.Context) (err error) {
		status, err = w.channel.Recv(ctx, bytesOf(reply), t.rank, int(h.Reply))
		unreceived = ended(ctx, err)
		return t.messageError(ctx, err)
	})
	if unreceived {
		w.discardReply(t, h)
	}
	if h.synchronizes() {
		err = withdrawnError(ctx, err)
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
	return err
}

func (o *outcome) err(t *target) error {
	switch o.Problem {
	case noProblem:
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
// It returns the error of ctx if some are unfinished, and otherwise that of the first which failed.
func (w *window) flushLocal(ctx context.Context, t *target) (failure error) {
	for _, request := range t.openRequests() {
		done, err := request.wait(ctx)
		if !done {
			return ctx.Err()
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

func (t *target) openRequests() (open []*pendingOp) {
	t.remoteState.mu.Lock()
	defer t.remoteState.mu.Unlock()
	for entry := t.requests.Front(); entry != nil; entry = entry.Next() {
		request, _ := entry.Value.(*pendingOp)
		open = append(open, request)
	}
	return open
}

// flush also completes the updates, even if a request has failed.
func (w *window) flush(ctx context.Context, t *target) error {
	requestErr := w.flushLocal(ctx, t)
	if ended(ctx, requestErr) {
		return requestErr
	}
	return cmp.Or(w.flushUpdates(ctx, t), requestErr)
}

func (w *window) flushUpdates(ctx context.Context, t *target) error {
	sent := t.sent.Load()
	if t.flushed.Load() >= sent {
		return nil
	}
	result := make([]outcome, 1)
	if err := w.roundTrip(ctx, t, header{Call: callFlush}, nil, elem.Bytes(result)); err != nil {
		return err
	}
	t.flushed.Store(sent) // a slower flush may lower it again, which costs only a needless one
	return result[0].err(t)
}

func (t *target) isIdle() bool {
	t.remoteState.mu.Lock()
	defer t.remoteState.mu.Unlock()
	return t.requests.Len() == 0 && t.flushed.Load() >= t.sent.Load()
}

// maxParallelFlushes bounds the goroutines with which round trips to many targets overlap.
const maxParallelFlushes = 64

func anyTarget(*target) bool { return true }

// flushAll applies one of the flushes to every chosen target that has something under way.
func (w *window) flushAll(ctx context.Context, chosen func(*target) bool, flush func(context.Context, *target) error) error {
	var busy []*target
	for _, rank := range w.remoteRanks {
		if t := &w.targets[rank]; chosen(t) && !t.isIdle() {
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
	for range min(len(targets), maxParallelFlushes) - 1 {
		helpers.Go(drain)
	}
	drain()
	helpers.Wait()
	return errors.Join(errs...)
}
