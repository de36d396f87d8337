package win

import (
	"context"
	"fmt"
	"reflect"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/shm"
)

const (
	windowLabel = "onecopy-window"
	windowOwner = 0 // the rank that creates the segment, which has no special role afterwards
)

// AllocateShared makes a window in which this rank's part has localLen zeroed elements, as MPI_Win_allocate_shared
// does. It is collective, and the ranks must be on one node: see [comm.Comm.SplitShared]. Lengths may differ, or be 0.
//
// It succeeds on every rank or fails on every rank, and leaves node usable. If one rank is the cause, the error is a
// [*RankError]. The memory is reserved, so no later access can fail. A window that does not fit is an error, and does
// not get the job killed for lack of memory.
func AllocateShared[T any](ctx context.Context, node *comm.Comm, localLen int, opts ...Option) (*Window[T], error) {
	w := &Window[T]{}
	if err := w.allocate(ctx, node, localLen, opts); err != nil {
		_ = w.Close()
		return nil, fmt.Errorf("allocating a window: %w", err)
	}
	return w, nil
}

func (w *Window[T]) allocate(ctx context.Context, node *comm.Comm, localLen int, opts []Option) error {
	for rank := range node.Size() {
		if node.Node(rank) != node.Node(windowOwner) {
			return fmt.Errorf("ranks %d and %d are on different nodes: pass the communicator from SplitShared", windowOwner, rank)
		}
	}
	bytes, invalid := bytesIn[T](localLen)
	call, err := beginCollective[T](ctx, node, bytes, invalid, opts)
	if err != nil {
		return err
	}
	defer func() { _ = call.closeOffer() }()
	o := call.options
	w.comm, w.rank = call.comm, node.Rank()
	w.contiguous = !o.Noncontiguous
	partBytes := make([]int, node.Size())
	for rank, r := range call.requests {
		partBytes[rank] = r.Bytes
	}
	w.parts, err = newLayout(partBytes, max(o.Alignment, reflect.TypeFor[T]().Align()))
	if err != nil {
		return err
	}

	// If the owner cannot create the segment, the address stays empty, and endStep reports the owner's error.
	var failure error
	at := make([]offerAddress, 1)
	if w.rank == windowOwner {
		at[0], failure = w.createAndOffer(call, o)
	}
	if err := comm.Bcast(ctx, w.comm, at, windowOwner); err != nil {
		return err
	}
	var mine stepReport
	if at[0] != (offerAddress{}) {
		mine.HugeBytes, failure = w.mapAndReserve(ctx, at[0], o)
	}
	outcomes, err := call.endStep(ctx, mine, failure)
	if err != nil {
		return err
	}
	gclimit.Taken(w.parts.bytes()) // all ranks have now reserved their parts
	hugeBytes := 0
	for _, outcome := range outcomes {
		hugeBytes += outcome.HugeBytes
	}
	w.pageSize = mainPageSize(w.parts.bytes(), hugeBytes)
	// Take the trailer from the real mapping. If the race detector saw the atomics in it, it would consider all the
	// ranks' accesses ordered, and report nothing.
	if trailer := w.parts.trailer(o); trailer.len() > 0 {
		*o.Trailer = w.memory.bytes[trailer.start:trailer.end]
	}
	w.memory.bytes, w.unwatch, err = race.Watch(w.memory.segment.File(), w.memory.bytes)
	return err
}

// createAndOffer makes the segment, and returns where the other ranks fetch it.
func (w *Window[T]) createAndOffer(call *collective, o options) (_ offerAddress, err error) {
	w.memory, err = createMemory(windowLabel, w.parts, call.comm.Size(), o)
	if err != nil {
		return offerAddress{}, err
	}
	if err := publish(w.memory.segment, o); err != nil {
		return offerAddress{}, err
	}
	return call.startOffer(w.memory.segment)
}

// mapAndReserve maps the owner's segment, and reserves this rank's part so that it lies on this rank's NUMA node.
func (w *Window[T]) mapAndReserve(ctx context.Context, at offerAddress, o options) (hugeBytes int, err error) {
	if w.rank != windowOwner {
		segment, err := shm.Fetch(ctx, at.String())
		if err != nil {
			return 0, err
		}
		w.memory, err = mapMemory(segment, shm.ReadWrite, o)
		if err != nil {
			return 0, err
		}
	}
	return w.memory.reserve(ctx, w.parts, w.rank, o)
}
