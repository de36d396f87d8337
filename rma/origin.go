package rma

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport"
)

// This file is the origin's side of the protocol in protocol.go: it sends requests, awaits replies, and flushes.

// remoteState tracks this rank's incomplete operations on a target that it reaches by messages.
type remoteState struct {
	// sent counts the updates that have been sent, and flushed those that the target has confirmed: flushed <= sent.
	sent, flushed atomic.Uint64

	mu       sync.Mutex
	requests list.List // of *pendingOp, oldest first; guarded by mu
}

// send sends one request to a target's server. The request may wait for the next call, so that an update and the flush or
// unlock after it share a system call.
func (w *window) send(ctx context.Context, t *targetState, h header, payload []byte) error {
	m, _ := messages.Get().(*message)
	defer messages.Put(m)
	*m.header() = h
	return w.sendMessage(ctx, t, m, headerSize+copy(m.bytes()[headerSize:], payload))
}

// sendMessage is send for a request that is in the first length bytes of m.
func (w *window) sendMessage(ctx context.Context, t *targetState, m *message, length int) error {
	err := w.group.SendBatched(ctx, w.channel, bytesOf(m.bytes()[:length]), t.rank, tagRequest)
	if err != nil && !m.header().updates() {
		err = withdrawnError(ctx, err)
	}
	return t.messageError(ctx, err)
}

// sendPiece sends one piece of an operation. Begun says that earlier pieces have been sent: see runStep.
func (w *window) sendPiece(ctx context.Context, t *targetState, h header, payload []byte, begun bool) error {
	return w.runStep(ctx, t, begun && h.updates(), func(ctx context.Context) error { return w.send(ctx, t, h, payload) })
}

// sendPut sends a Put, whose offset is in bytes. Large data for another node goes straight from the caller's buffer into
// the target's part. A target on this node would copy from that buffer itself, and might still do so after the Put has been
// cut and the caller has reused the buffer.
func (w *window) sendPut(ctx context.Context, t *targetState, offset int, data []byte) error {
	if len(data) < minLargePut || w.comm.Node(t.rank) == w.comm.Node(w.rank) {
		return w.sendUpdate(ctx, t, header{Call: callPut}, offset, 1, data)
	}
	h := header{Call: callPutLarge, Reply: w.nextReplyTag(callPutLarge), Offset: int64(offset), Count: int64(len(data))}
	if err := w.send(ctx, t, h, nil); err != nil {
		return err
	}
	// A synchronous send ends only after the data is in the target's part. So no later request overtakes the data, and no flush
	// has to ask about it.
	err := w.channel.Send(ctx, bytesOf(data), t.rank, int(h.Reply), transport.Synchronous)
	if err != nil {
		t.sent.Add(1)
	}
	if ended(ctx, err) || errors.Is(err, comm.ErrCut) {
		w.sendAsync(bufferFor(header{Call: callEndPut, Offset: int64(h.Reply)}), t.rank, tagRequest)
	}
	return t.messageError(ctx, err)
}

// sendUpdate sends a Put or an Accumulate, in pieces of at most maxPayload bytes. The target does not reply. Offset counts
// units of so many bytes.
func (w *window) sendUpdate(ctx context.Context, t *targetState, h header, offset, unit int, data []byte) error {
	h.Offset = int64(offset)
	for piece := range slices.Chunk(data, maxPayload) {
		h.Count = int64(len(piece) / unit)
		if err := w.sendPiece(ctx, t, h, piece, h.Offset != int64(offset)); err != nil {
			return err
		}
		t.sent.Add(1)
		h.Offset += h.Count
	}
	return nil
}

// roundTrip sends a request, and waits for its reply.
func (w *window) roundTrip(ctx context.Context, t *targetState, h header, payload, reply []byte) error {
	return w.roundTripPiece(ctx, t, h, payload, reply, false)
}

// roundTripPiece is roundTrip for one piece of an operation. Begun is as for sendPiece.
func (w *window) roundTripPiece(ctx context.Context, t *targetState, h header, payload, reply []byte, begun bool) error {
	h.Reply = w.nextReplyTag(h.Call)
	if err := w.sendPiece(ctx, t, h, payload, begun); err != nil {
		return err
	}
	return w.awaitData(ctx, t, h, reply, nil)
}

// awaitData is awaitReply for a request that may move data, and so has to be complete at the next flush.
func (w *window) awaitData(ctx context.Context, t *targetState, h header, reply []byte, part *strided.Layout) error {
	err := w.awaitReply(ctx, t, h, reply, part)
	if err != nil && !h.synchronizes() {
		t.sent.Add(1) // the request may still be on its way, so the next flush must wait for it
	}
	return err
}

// awaitReply receives the reply to the request with header h. Unless part is nil, the reply goes to that subarray of reply.
func (w *window) awaitReply(ctx context.Context, t *targetState, h header, reply []byte, part *strided.Layout) error {
	want := len(reply)
	if part != nil {
		want = part.Size()
	}
	var status transport.Status
	var unreceived bool
	err := w.runStep(ctx, t, h.updates(), func(ctx context.Context) (err error) {
		if part == nil {
			status, err = w.channel.Recv(ctx, bytesOf(reply), t.rank, int(h.Reply))
		} else {
			status, err = w.group.RecvSubarray(ctx, w.channel, bytesOf(reply), *part, t.rank, int(h.Reply))
		}
		unreceived = ended(ctx, err)
		return t.messageError(ctx, err)
	})
	if unreceived {
		// Leave an empty receive to discard the late reply, so that neither rank is left holding it.
		w.channel.Irecv(bytesOf(nil), t.rank, int(h.Reply))
	}
	if h.synchronizes() {
		err = withdrawnError(ctx, err)
	}
	return t.checkReply(h, want, status, err)
}

// checkReply turns a short reply, which is how a server refuses a request, into a RangeError.
func (t *targetState) checkReply(h header, want int, status transport.Status, err error) error {
	if err == nil && status.Count != want {
		return &RangeError{Target: t.rank, Offset: int(h.Offset), Count: int(h.Count), Length: t.length}
	}
	return err
}

// err returns the error that an outcome from a target stands for, or nil.
func (o *outcome) err(t *targetState) error {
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

// flushLocal waits for the open requests to a target, but not for those that other goroutines start meanwhile. It
// returns the error of ctx if some are unfinished, and otherwise the error of the first request that failed.
func (w *window) flushLocal(ctx context.Context, t *targetState) (failure error) {
	for _, request := range t.openRequests() {
		done, err := request.wait(ctx)
		if !done {
			return ctx.Err()
		}
		failure = cmp.Or(failure, err)
	}
	return failure
}

func (t *targetState) openRequests() (open []*pendingOp) {
	t.remoteState.mu.Lock()
	defer t.remoteState.mu.Unlock()
	for entry := t.requests.Front(); entry != nil; entry = entry.Next() {
		request, _ := entry.Value.(*pendingOp)
		open = append(open, request)
	}
	return open
}

// confirmation is a callFlush, callTryLock or callUnlock whose reply is awaited. An origin sends those of all its targets before it
// waits for any, so that their round trips overlap.
type confirmation struct {
	target *targetState
	header header // zero if no reply is needed
	sent   uint64 // the updates that the reply confirms
	err    error  // why the request could not be sent
}

// startFlush asks a target to confirm this rank's updates, unless it has already confirmed them all.
func (w *window) startFlush(ctx context.Context, t *targetState) confirmation {
	c := confirmation{target: t, sent: t.sent.Load()}
	if t.flushed.Load() < c.sent {
		c.header = header{Call: callFlush, Reply: w.nextReplyTag(callFlush)}
		c.err = w.send(ctx, t, c.header, nil)
	}
	return c
}

// finishFlush does flushLocal and then awaits the confirmation, even if a request has failed.
func (w *window) finishFlush(ctx context.Context, c confirmation) error {
	t := c.target
	requestErr := w.flushLocal(ctx, t)
	if c.err != nil || c.header.Reply == 0 {
		return cmp.Or(c.err, requestErr)
	}
	result := make([]outcome, 1)
	if err := w.awaitReply(ctx, t, c.header, elem.Bytes(result), nil); err != nil {
		return err
	}
	t.flushed.Store(c.sent) // a slower, concurrent flush may lower the count, which only costs an extra round trip
	return cmp.Or(result[0].err(t), requestErr)
}

// flush completes this rank's operations on a remote target.
func (w *window) flush(ctx context.Context, t *targetState) error {
	return w.finishFlush(ctx, w.startFlush(ctx, t))
}

func (t *targetState) isIdle() bool {
	t.remoteState.mu.Lock()
	defer t.remoteState.mu.Unlock()
	return t.requests.Len() == 0 && t.flushed.Load() >= t.sent.Load()
}

func anyTarget(*targetState) bool { return true }

// flushAll is flushEach for all remote targets.
func (w *window) flushAll(ctx context.Context, chosen func(*targetState) bool) error {
	return w.flushEach(ctx, w.remote, chosen)
}

// flushEach is flush for each chosen target that is remote and has incomplete operations.
func (w *window) flushEach(ctx context.Context, targets []*targetState, chosen func(*targetState) bool) error {
	var started []confirmation
	for _, t := range targets {
		if !t.direct && chosen(t) && !t.isIdle() {
			started = append(started, w.startFlush(ctx, t))
		}
	}
	var errs []error
	for _, c := range started {
		errs = append(errs, w.finishFlush(ctx, c))
	}
	return errors.Join(errs...)
}
