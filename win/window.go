// Package win gives the processes on a node one copy of an array, or of any Go value.
//
// A [Shared] value is built once, and then read by all as ordinary Go, with its structs, strings, slices, pointers and maps ([Map]):
// see [Share] and, for processes that no launcher started, [ShareNamed]. [Follow] gives one that can be replaced while it is read.
//
// A [Table] is an array that is loaded once and then read by all: see [LoadOnce], [Load] and [LoadNamed]. A [Window] has a part for
// each rank, and every rank may read and write all of it: see [AllocateShared]. The elements of both are numbers, or arrays and
// structs of them.
package win

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/spares"
)

// ErrClosed is returned for a window that has been closed or freed, and for a [Live] that has been closed.
var ErrClosed = errors.New("the window is closed")

// Window is an array that the ranks of a node share, made of one part for each. They use it with plain loads and
// stores, and order those with [Window.Fence], a barrier or a message.
//
// Its slices have no spare capacity, and are valid until Close or Free. Any later use of them crashes the program.
// Fence and Free are collective, and run one at a time. The other methods are safe from several goroutines.
type Window[T any] struct {
	// These fields do not change after the allocation.
	comm       *comm.Comm // a duplicate, for Fence and Free
	rank       int
	memory     memory
	parts      layout
	contiguous bool
	pageSize   int
	spareKey   *spares.Key // nil if Free must not keep the segment for a later window
	unwatch    func()      // ends the race detector's view; nil until the window is allocated

	closed atomic.Bool
}

// Local returns this rank's part, or nil after Close.
func (w *Window[T]) Local() []T { return w.view(w.parts[w.rank]) }

// Query returns a rank's part. For [comm.ProcNull] that is the first part that is not empty, if there is one.
func (w *Window[T]) Query(rank int) ([]T, error) {
	part, err := w.part(rank)
	if err != nil {
		return nil, err
	}
	return w.view(part), nil
}

// PartOf is Query for a rank of another communicator. It reports whether that rank has a part in the window.
func (w *Window[T]) PartOf(c *comm.Comm, rank int) ([]T, bool) {
	own, ok := c.Translate(rank, w.comm)
	if !ok {
		return nil, false
	}
	return w.view(w.parts[own]), true
}

// Closed reports whether the window has been closed or freed.
func (w *Window[T]) Closed() bool { return w.closed.Load() }

// Offset returns how many bytes into the shared memory a rank's part starts, which a reader of a [ShmOpen] file needs.
func (w *Window[T]) Offset(rank int) (int, error) {
	part, err := w.part(rank)
	return part.start, err
}

// Path returns the file of a window that was allocated with [ShmOpen], and "" for any other.
func (w *Window[T]) Path() string { return w.memory.segment.Path() }

// All returns the parts as one array, in rank order. It is nil for a [Noncontiguous] window, and after Close.
func (w *Window[T]) All() []T {
	if !w.contiguous {
		return nil
	}
	return w.view(span{0, w.parts.bytes()})
}

// PageSize returns the size of the pages that hold most of the window.
func (w *Window[T]) PageSize() int { return w.pageSize }

func (w *Window[T]) part(rank int) (span, error) {
	switch {
	case w.closed.Load():
		return span{}, ErrClosed
	case rank == comm.ProcNull:
		for _, part := range w.parts {
			if part.len() > 0 {
				return part, nil
			}
		}
		return span{}, nil
	case rank < 0 || rank >= len(w.parts):
		return span{}, fmt.Errorf("the window has no rank %d: its ranks are 0 to %d", rank, len(w.parts)-1)
	}
	return w.parts[rank], nil
}

func (w *Window[T]) view(part span) []T {
	if w.closed.Load() {
		return nil
	}
	return elem.Slice[T](w.memory.bytes[part.start:part.end])
}

// Sync is a memory barrier, as MPI_Win_sync is: the caller's earlier loads and stores take effect before its later
// ones. It waits for no other rank. Only ranks that signal through the window itself need it.
func (w *Window[T]) Sync() { cpu.Fence() }

// Fence waits for all the window's ranks, as MPI_Win_fence does. Afterwards each rank sees what all ranks stored before
// it.
func (w *Window[T]) Fence(ctx context.Context) error {
	if w.closed.Load() {
		return ErrClosed
	}
	return w.comm.Barrier(ctx)
}

// Free waits until every rank has called Free, closed the window or died, and then closes the window. If ctx ends
// first, Free still closes the window.
func (w *Window[T]) Free(ctx context.Context) error {
	if w.closed.Load() {
		return ErrClosed
	}
	err := w.comm.Finalize(ctx)
	return errors.Join(err, w.release(err == nil))
}

// Close releases the window on this rank, without waiting for any other. It may be called again, or after Free. The
// other ranks keep all of the window, including this rank's part.
func (w *Window[T]) Close() error { return w.release(false) }

// release closes the window. Freed says that all live ranks do so, which lets a later window use the segment.
func (w *Window[T]) release(freed bool) error {
	if w.closed.Swap(true) {
		return nil
	}
	if w.unwatch != nil {
		w.unwatch()
	}
	var err error
	if freed && w.spareKey != nil {
		spare := spares.Spare{Segment: w.memory.segment, Bytes: w.memory.bytes, PageSize: w.pageSize}
		mustMove := w.parts.bytes() > 0 || race.Enabled // the program may keep slices of the parts, and the detector has other addresses
		err = private.Of(w.comm).Spares.Put(*w.spareKey, spare, mustMove)
	} else {
		err = w.memory.close()
	}
	if w.comm == nil { // the allocation has failed early
		return err
	}
	return errors.Join(err, w.comm.Close())
}
