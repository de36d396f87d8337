// Package rma is MPI-3's one-sided communication (remote memory access). A rank, the origin, reads, writes and updates
// the memory of another rank, the target, which makes no matching call.
//
// Within a node an operation is a load, a store or a CPU atomic on shared memory. Across nodes it is a message to the
// target, which serves it even while the target's program computes.
//
// Every operation needs an epoch on its target: a lock, a fence or a Start. Atomic operations on one element
// are atomic against each other however they arrive, and those from one rank take effect in order.
// Put and Get are not atomic.
//
// An update that returns the error of its context has had no effect. An update that has already begun continues after
// its context ends, and returns [comm.ErrCut] if the target then stalls.
//
// Operations and locks are safe from many goroutines. Fence and Free are collective, and run one at a time.
package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/biased"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Window is an array with a part on each rank of a communicator. Offsets count elements from the start of a part.
type Window[T any] struct {
	window
	local []T
}

// window is the part of a Window that does not depend on the element type. It deals in bytes.
type window struct {
	// These fields do not change after build.
	comm    *comm.Comm         // a duplicate, so that the window's messages match no others
	group   *group.Group       // of comm
	channel *transport.Channel // carries requests, replies and lock wake-ups
	// active carries the messages of Post and Complete. It closes when Free begins, which fails a peer's Start or Wait.
	active         *transport.Channel
	rank, elemSize int
	targets        []targetState              // by rank
	localPeers     []int                      // the ranks that share control blocks with this rank, itself included
	remote         []*targetState             // the targets whose memory and lock this rank reaches by messages
	localRank      int                        // this rank's index in localPeers, and so its lock slot
	controls       []byte                     // the control blocks of localPeers
	owned          []func(freed bool) error   // release the shared windows that were allocated for the parts and control blocks
	borrowed       interface{ Closed() bool } // the shared window that was passed to Over, or nil
	server         *server                    // nil if every rank reaches every part directly

	lifetime    context.Context // ends at Close
	endLifetime context.CancelFunc
	// mu guards each target's localLock, and the writes to its openEpochs. A short operation on a direct target holds it too,
	// in place of counting in activeCalls. Its holder waits for no other rank, and Close takes it before it unmaps anything.
	// It comes before the engine's lock, so no handler may take it.
	mu biased.Mutex
	// activeCalls counts the other calls that may touch the memory. Close adds closedMark, and waits for them to leave.
	activeCalls atomic.Int64
	closing     atomic.Bool
	// unfenced is 1 after a short Put or bulk update. Every other operation ends with an atomic instruction, which completes its stores.
	unfenced atomic.Uint32

	fenced     atomic.Bool   // a fence has opened an epoch on every target
	replyCount atomic.Uint32 // makes the tags of replies unique
	epochs
}

// targetState is what this rank knows about one target. Each target has one route, for data and locks alike: either
// direct, through shared memory, or by messages to the target's server. So the release of a lock cannot overtake the
// operations before it.
type targetState struct {
	rank     int
	length   int  // in elements
	direct   bool // its part is mapped in this process
	readOnly bool // its part is a table
	// These fields are set only for a direct target.
	memory   []byte
	control  *controlBlock
	updating *updaters // this rank's entry in control.updaters

	raceState

	openEpochs atomic.Uint32 // how many epochs this rank has open on the target, not counting a fence's
	startState
	localLock
	remoteState
}

// closedMark makes window.activeCalls negative, however many calls are active.
const closedMark = math.MinInt64 / 2

// enter registers a call that may touch the window's memory, so that Close does not unmap the memory under it. If enter
// succeeds, the caller must call endCall.
func (w *window) enter() error {
	if w.activeCalls.Add(1) < 0 || w.isClosed() {
		w.endCall()
		return ErrClosed
	}
	return nil
}

// isClosed reports whether Close has been called, on this window or on the shared window under it.
func (w *window) isClosed() bool { return w.closing.Load() || w.borrowed != nil && w.borrowed.Closed() }

// endCall undoes enter.
func (w *window) endCall() { w.activeCalls.Add(-1) }

// find returns the state of a target. For ProcNull it returns nil and no error.
func (w *window) find(rank int) (*targetState, error) {
	if uint(rank) < uint(len(w.targets)) {
		return &w.targets[rank], nil
	}
	if rank == comm.ProcNull {
		return nil, nil
	}
	return nil, &BadRankError{Rank: rank, Size: len(w.targets)}
}

// maxShort is the most bytes of a short operation. In a longer one, the two atomic instructions of enter and endCall hardly count.
const maxShort = 16 * size.KiB

// tryBeginShort is the fast path of begin, for a short operation on a direct target. If it returns a target, the caller holds
// w.mu. Otherwise the caller uses begin, which also finds any error.
func (w *window) tryBeginShort(rank, offset, count int) *targetState {
	if uint(rank) >= uint(len(w.targets)) {
		return nil
	}
	t := &w.targets[rank]
	if !t.direct || t.readOnly || uint(offset) > uint(t.length) || count > t.length-offset || count*w.elemSize > maxShort || !w.mu.TryLock() {
		return nil
	}
	if w.isOpen(t) && !w.isClosed() && !w.group.HasFailed(rank) {
		return t
	}
	w.mu.Unlock()
	return nil
}

// isOpen reports whether this rank has an epoch open on a target.
func (w *window) isOpen(t *targetState) bool { return t.openEpochs.Load() != 0 || w.fenced.Load() }

// countEpoch adds 1 or -1 to the epochs that are open on a target. The caller holds window.mu.
func (t *targetState) countEpoch(delta int) {
	cpu.StoreRelease(&t.openEpochs, t.openEpochs.Load()+uint32(delta))
}

// countEpochs is countEpoch on each of some targets, for a caller that does not hold w.mu.
func (w *window) countEpochs(delta int, targets ...*targetState) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range targets {
		t.countEpoch(delta)
	}
}

// begin is enter for an operation on count elements, with all of the operation's checks. If it returns a target, the
// caller must call endCall.
func (w *window) begin(call string, rank, offset, count int, updates bool) (*targetState, error) {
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
		err = w.checkAlive(rank)
		if err == nil {
			return t, nil
		}
	}
	w.endCall()
	return nil, err
}

func (w *window) checkAlive(rank int) error {
	if w.group.HasFailed(rank) {
		return w.unlessEvicted(&comm.RankFailedError{Rank: rank})
	}
	return nil
}

// unlessEvicted returns err, which blames another rank, unless this rank has been evicted. All other ranks look dead to
// an evicted rank, so the eviction is then the true error.
func (w *window) unlessEvicted(err error) error { return cmp.Or(w.group.Evicted(), err) }

// Local returns this rank's part, or nil after Close. Another rank's operation is visible in the part once that rank
// has completed it, and has then synchronized with this rank by a fence, lock, barrier or message.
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

// Put copies src to a target's part, as MPI_Put does. The caller may reuse src on return. The target has the data after
// a flush or the end of the epoch.
func (w *Window[T]) Put(ctx context.Context, src []T, target, offset int) error {
	if t := w.tryBeginShort(target, offset, len(src)); t != nil {
		copy(t.memory[offset*w.elemSize:], elem.Bytes(src))
		cpu.StoreRelease(&w.unfenced, 1)
		w.mu.Unlock()
		return nil
	}
	t, err := w.begin("Put", target, offset, len(src), true)
	if t == nil {
		return err
	}
	if t.direct {
		move(t.memory[offset*w.elemSize:][:len(src)*w.elemSize], elem.Bytes(src))
	} else {
		t.raceAccess(race.WriteBuffer, offset*w.elemSize, len(src)*w.elemSize)
		err = w.sendPut(ctx, t, offset*w.elemSize, elem.Bytes(src))
	}
	w.endCall()
	return err
}

// minStringCopy is the size from which cpu.Copy is no slower than copy even for data in this core's own cache.
const minStringCopy = 16 * size.KiB

// move copies to or from a part that other cores may have in their caches. A buffer may itself lie in the part.
func move(dst, src []byte) {
	if len(src) < minStringCopy {
		copy(dst, src)
	} else {
		moveLarge(dst, src)
	}
}

func moveLarge(dst, src []byte) {
	if elem.Overlap(dst, src) {
		copy(dst, src)
	} else {
		cpu.Copy(dst, src)
	}
}

// Get fills dst from a target's part, as MPI_Get does. It is complete on return.
func (w *Window[T]) Get(ctx context.Context, dst []T, target, offset int) error {
	if mappings.IsReadOnly(elem.Bytes(dst)) {
		return mappings.ErrReadOnly
	}
	if w.tryGetShort(elem.Bytes(dst), target, offset, len(dst)) {
		return nil
	}
	t, err := w.begin("Get", target, offset, len(dst), false)
	if t == nil {
		return err
	}
	if t.direct {
		move(elem.Bytes(dst), t.memory[offset*w.elemSize:][:len(dst)*w.elemSize])
	} else {
		t.raceAccess(race.ReadBuffer, offset*w.elemSize, len(dst)*w.elemSize)
		err = w.roundTrip(ctx, t, header{Call: callGet, Offset: int64(offset), Count: int64(len(dst))}, nil, elem.Bytes(dst))
	}
	w.endCall()
	return err
}

// tryGetShort is the fast path of a Get of count elements, and reports whether it has done that Get.
func (w *window) tryGetShort(dst []byte, target, offset, count int) bool {
	t := w.tryBeginShort(target, offset, count)
	if t != nil {
		copy(dst, t.memory[offset*w.elemSize:])
		w.mu.Unlock()
	}
	return t != nil
}

// Rget starts a Get and returns, so that many can be in progress at once. Do not touch dst until the request has
// finished, or a flush or the end of the epoch has completed it. Rget itself blocks, until ctx ends, only if flow
// control holds back messages to the target.
func (w *Window[T]) Rget(ctx context.Context, dst []T, target, offset int) Request {
	if mappings.IsReadOnly(elem.Bytes(dst)) {
		return Request{err: mappings.ErrReadOnly}
	}
	if w.tryGetShort(elem.Bytes(dst), target, offset, len(dst)) {
		return Request{}
	}
	t, err := w.begin("Rget", target, offset, len(dst), false)
	if t == nil {
		return Request{err: err}
	}
	defer w.endCall()
	if t.direct {
		move(elem.Bytes(dst), t.memory[offset*w.elemSize:][:len(dst)*w.elemSize])
		return Request{}
	}
	t.raceAccess(race.ReadBuffer, offset*w.elemSize, len(dst)*w.elemSize)
	p := w.newPending(t)
	p.start(ctx, header{Call: callGet, Offset: int64(offset), Count: int64(len(dst))}, nil, elem.Bytes(dst), false)
	return Request{pending: p}
}

// Rput is Put in the form of a request. Put is done with src when it returns, so the request has already finished.
func (w *Window[T]) Rput(ctx context.Context, src []T, target, offset int) Request {
	return Request{err: w.Put(ctx, src, target, offset)}
}

// Sync is a memory barrier, as MPI_Win_sync is. Only a rank that polls or signals through Local needs it.
func (w *Window[T]) Sync() { cpu.Fence() }

// Free completes this rank's operations, waits until every live rank has called it too, and closes the window,
// even if ctx ends first. With a lock, Start or Post still open it is an error, and does nothing.
func (w *Window[T]) Free(ctx context.Context) error {
	if err := w.enter(); err != nil {
		return err
	}
	if err := w.checkNoEpoch("Free"); err != nil {
		w.endCall()
		return err
	}
	// An error here means that a target is gone, and then its operations no longer matter.
	_ = w.flushAll(ctx, anyTarget)
	w.endCall()
	err := w.comm.Finalize(ctx)
	return errors.Join(err, w.release(err == nil))
}

// Close releases the window on this rank, without waiting for any other. It may be called again, or after Free. Calls
// in progress end with ErrClosed. From then on, ranks that reach this rank's part by messages get an error, and so do
// ranks that wait for an exclusive lock that this rank still holds.
func (w *Window[T]) Close() error { return w.release(false) }

// release closes the window. Freed says that all live ranks do so.
func (w *window) release(freed bool) error {
	if w.closing.Swap(true) {
		return nil
	}
	w.activeCalls.Add(closedMark)
	own := &w.targets[w.rank]
	own.part.Unpublish()
	if own.control != nil {
		own.control.closing.Store(1) // sync: closing
	}
	w.endLifetime()
	var errs []error
	if w.comm != nil {
		errs = append(errs, w.comm.Close())
	}
	if w.server != nil {
		w.server.stopped.Wait()
	}
	wait := backoff.ForMemory()
	for w.activeCalls.Load() != closedMark {
		wait.Pause()
	}
	w.mu.Lock()
	for _, rank := range w.localPeers {
		if t := &w.targets[rank]; t.control != nil {
			w.lockerAt(t).abandon()
		}
	}
	w.mu.Unlock()
	for _, release := range w.owned {
		errs = append(errs, release(freed))
	}
	return errors.Join(errs...)
}
