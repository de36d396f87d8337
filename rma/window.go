// Package rma is MPI-3's one-sided communication: a rank reads, writes and updates the memory of others,
// which take no part.
//
// Within a node an operation is a load, store or CPU atomic on shared memory. Across nodes a goroutine of the
// target serves it, also while the target computes.
//
// Every operation needs an epoch on its target: a lock, a fence or a Start. Atomic operations on one element
// are atomic against each other however they arrive, and those from one rank take effect in order.
// Put and Get are not atomic.
//
// An update that returns the error of its context has had no effect. One that has begun outlasts its context,
// and gives [comm.ErrCut] if the target then stalls.
//
// Operations and locks are safe from many goroutines. Fence and Free are collective, and run one at a time.
package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Window is an array with a part on each rank of a communicator. Offsets count elements from the start of a part.
type Window[T any] struct {
	window
	local []T
}

// window is the part of a Window that does not depend on the element type. It deals in bytes.
type window struct {
	// These do not change once it is set up.
	comm           *comm.Comm // its own
	channel        *transport.Channel
	active         *transport.Channel // for Post and Complete. It closes as Free begins, which fails a peer's Start or Wait
	rank, elemSize int
	targets        []target
	localPeers     []int  // the ranks on this node that share control blocks with this one
	remoteRanks    []int  // the ranks whose memory and lock this one reaches by messages
	localRank      int    // this rank's place among the neighbours
	controls       []byte // the neighbours' control blocks
	// These are the shared windows that hold the parts and the control blocks, if any do.
	owned    []io.Closer
	borrowed interface{ Closed() bool }
	server   *server // nil if all ranks reach this one's memory directly

	lifetime    context.Context // ends at Close
	endLifetime context.CancelFunc
	// activeCalls counts the calls that may touch the memory. Close adds closedMark, and waits for them to leave.
	activeCalls atomic.Int64
	closing     atomic.Bool

	fenced     atomic.Bool // a fence has opened an epoch on every target
	replyCount atomic.Uint32
	syncWord   atomic.Uint32
	epochs
}

// target is one rank, as this one reaches it. Data and locks take the same route, directly or through the target's
// server, so that the release of a lock cannot overtake the operations before it.
type target struct {
	rank     int
	length   int  // in elements
	direct   bool // its memory is mapped here
	readOnly bool // its part is a table
	// These are set if it is direct.
	memory   []byte
	control  *controlBlock
	updating *atomic.Uint64 // this rank's word among its updaters

	raceState

	openEpochs atomic.Int32 // the epochs that are open on it, apart from a fence's
	localLock
	remoteState
}

const closedMark = math.MinInt64 / 2

// enter starts a call, which must end with leave if there is no error.
func (w *window) enter() error {
	if w.activeCalls.Add(1) < 0 || w.borrowed != nil && w.borrowed.Closed() {
		w.leave()
		return ErrClosed
	}
	return nil
}

// leave is also the memory barrier that completes a direct operation.
func (w *window) leave() { w.activeCalls.Add(-1) }

// find returns a target, or nil for ProcNull.
func (w *window) find(rank int) (*target, error) {
	if uint(rank) < uint(len(w.targets)) {
		return &w.targets[rank], nil
	}
	if rank == comm.ProcNull {
		return nil, nil
	}
	return nil, &BadRankError{Rank: rank, Size: len(w.targets)}
}

// begin starts an operation on count elements. Unless the target is nil, it must end with leave.
func (w *window) begin(call string, rank, offset, count int, updates bool) (*target, error) {
	if w.activeCalls.Add(1) > 0 && w.borrowed == nil && uint(rank) < uint(len(w.targets)) {
		if t := &w.targets[rank]; uint(offset) <= uint(t.length) && count <= t.length-offset && !t.readOnly &&
			w.isOpen(t) && !w.channel.HasFailed(rank) {
			return t, nil
		}
	}
	w.leave()
	return w.beginSlow(call, rank, offset, count, updates)
}

func (w *window) isOpen(t *target) bool { return t.openEpochs.Load() != 0 || w.fenced.Load() }

// beginSlow is begin for when something may be wrong.
func (w *window) beginSlow(call string, rank, offset, count int, updates bool) (*target, error) {
	if err := w.enter(); err != nil {
		return nil, err
	}
	t, err := w.find(rank)
	switch {
	case t == nil:
	case uint(offset) > uint(t.length) || count > t.length-offset:
		err = &RangeError{Target: rank, Offset: offset, Count: count, Length: t.length}
	case t.readOnly && updates:
		err = fmt.Errorf("%s: the part of rank %d is a table, which is read-only", call, rank)
	case !w.isOpen(t):
		err = noEpoch(call, rank)
	default:
		if err = w.checkAlive(rank); err == nil {
			return t, nil
		}
	}
	w.leave()
	return nil, err
}

func (w *window) checkAlive(rank int) error {
	if w.channel.HasFailed(rank) {
		return w.unlessEvicted(&comm.RankFailedError{Rank: rank})
	}
	return nil
}

// unlessEvicted replaces an error that blames another rank, if it is this one that the job has given up.
func (w *window) unlessEvicted(err error) error { return cmp.Or(private.Evicted(w.comm), err) }

// Local returns this rank's part, or nil after Close. Others' operations show in it once they have been completed,
// and this rank has been told so by a fence, lock, barrier or message.
func (w *Window[T]) Local() []T {
	if w.closing.Load() {
		return nil
	}
	return w.local
}

// Len returns the number of elements in a rank's part.
func (w *Window[T]) Len(rank int) (int, error) {
	t, err := w.find(rank)
	if t == nil {
		return 0, err
	}
	return t.length, nil
}

// Put copies src to a target's part. Src is free on return, and the target has the data after a flush or the end of the epoch.
func (w *Window[T]) Put(ctx context.Context, src []T, target, offset int) error {
	t, err := w.begin("Put", target, offset, len(src), true)
	if t == nil {
		return err
	}
	if t.direct {
		copy(t.memory[offset*w.elemSize:], elem.Bytes(src))
	} else {
		t.racePut(offset*w.elemSize, len(src)*w.elemSize)
		err = w.sendUpdate(ctx, t, header{Call: callPut}, offset, elem.Bytes(src))
	}
	w.leave()
	return err
}

// Get fills dst from a target's part, and is complete on return.
func (w *Window[T]) Get(ctx context.Context, dst []T, target, offset int) error {
	if mappings.IsReadOnly(elem.Bytes(dst)) {
		return mappings.ErrReadOnly
	}
	t, err := w.begin("Get", target, offset, len(dst), false)
	if t == nil {
		return err
	}
	if t.direct {
		copy(elem.Bytes(dst), t.memory[offset*w.elemSize:])
	} else {
		t.raceGet(offset*w.elemSize, len(dst)*w.elemSize)
		err = w.roundTrip(ctx, t, header{Call: callGet, Offset: int64(offset), Count: int64(len(dst))}, nil, elem.Bytes(dst))
	}
	w.leave()
	return err
}

// Rget starts a Get, so that many can be under way at once. Leave dst alone until the request has finished,
// or a flush or the end of the epoch has completed it. It waits, within ctx, only if the target is flooded.
func (w *Window[T]) Rget(ctx context.Context, dst []T, target, offset int) Request {
	if mappings.IsReadOnly(elem.Bytes(dst)) {
		return Request{err: mappings.ErrReadOnly}
	}
	t, err := w.begin("Rget", target, offset, len(dst), false)
	if t == nil {
		return Request{err: err}
	}
	defer w.leave()
	if t.direct {
		copy(elem.Bytes(dst), t.memory[offset*w.elemSize:])
		return Request{}
	}
	t.raceGet(offset*w.elemSize, len(dst)*w.elemSize)
	p := w.newPending(t)
	p.start(ctx, header{Call: callGet, Offset: int64(offset), Count: int64(len(dst))}, nil, elem.Bytes(dst), false)
	return Request{pending: p}
}

// Rput is Put in the form of a request. Since Put frees src on return, the request has finished already.
func (w *Window[T]) Rput(ctx context.Context, src []T, target, offset int) Request {
	return Request{err: w.Put(ctx, src, target, offset)}
}

// Sync is a memory barrier, as MPI_Win_sync is. Only a rank that polls or signals through Local needs it.
func (w *Window[T]) Sync() {
	// On arm64 the store holds back what came before it, the load what comes after, and the two stay in order.
	w.syncWord.Store(0)
	w.syncWord.Load()
}

// Free completes this rank's operations, waits until every live rank has called it too, and closes the window,
// even if ctx ends first. With a lock, Start or Post still open it is an error, and does nothing.
func (w *Window[T]) Free(ctx context.Context) error {
	if err := w.enter(); err != nil {
		return err
	}
	if err := w.checkNoEpoch("Free"); err != nil {
		w.leave()
		return err
	}
	// What was bound for a rank that is gone has nowhere to arrive.
	_ = w.flushAll(ctx, anyTarget, w.flush)
	w.leave()
	return errors.Join(w.comm.Finalize(ctx), w.Close())
}

// Close gives up the window on this rank, without waiting for any other. It may be called again, or after Free.
// Calls under way end with ErrClosed. Ranks that need this one's help to reach its part get an error from then on,
// and so do those that wait for an exclusive lock that it still holds.
func (w *Window[T]) Close() error {
	if w.closing.Swap(true) {
		return nil
	}
	w.activeCalls.Add(closedMark)
	if w.targets != nil {
		own := &w.targets[w.rank]
		own.part.Unpublish()
		if own.control != nil {
			own.control.closing.Store(1) // sync: closing
		}
	}
	w.endLifetime()
	var errs []error
	if w.comm != nil {
		errs = append(errs, w.comm.Close())
	}
	if w.server != nil {
		w.server.stopped.Wait()
	}
	for w.activeCalls.Load() != closedMark {
		runtime.Gosched()
	}
	for _, rank := range w.localPeers {
		if t := &w.targets[rank]; t.control != nil {
			locker{&w.window, t, w.localRank}.abandon()
		}
	}
	for _, shared := range w.owned {
		errs = append(errs, shared.Close())
	}
	return errors.Join(errs...)
}
