package win

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/shm"
)

const (
	windowLabel = "onecopy-window"
	windowOwner = 0 // the rank that creates the segment; after that it is a holder like any other
)

// AllocateShared makes a window in which this rank's part has localLen zeroed elements, as MPI_Win_allocate_shared
// does. It is collective, and the ranks must be on one node: see [comm.Comm.SplitShared]. Lengths may differ, or be 0.
//
// It works or fails on every rank, with a [*RankError] if one of them is the cause, and leaves node usable.
// The memory is reserved, so that no access fails later, and a window that does not fit is an error, not a kill.
func AllocateShared[T any](ctx context.Context, node *comm.Comm, localLen int, opts ...Option) (*Window[T], error) {
	w := &Window[T]{}
	if err := w.allocate(ctx, node, localLen, opts); err != nil {
		_ = w.Close()
		return nil, fmt.Errorf("allocating a window: %w", err)
	}
	return w, nil
}

func (w *Window[T]) allocate(ctx context.Context, node *comm.Comm, localLen int, opts []Option) (err error) {
	for rank := range node.Size() {
		if node.Node(rank) != node.Node(windowOwner) {
			return fmt.Errorf("ranks %d and %d are on different nodes: pass the communicator from SplitShared", windowOwner, rank)
		}
	}
	if w.comm, err = node.Dup(ctx); err != nil {
		return err
	}
	w.rank = node.Rank()
	t := &collective{comm: w.comm}
	defer func() { _ = t.closeOffer() }()

	o, optionsErr := applyOptions(opts, private.NodeOf(node))
	bytes, err := bytesIn[T](localLen)
	requests, err := t.endStep(ctx, openingReport[T](bytes, o), errors.Join(err, optionsErr))
	if err != nil {
		return err
	}
	if w.parts, err = planLayout[T](requests, o); err != nil {
		return err
	}

	// The owner creates the segment. If it cannot, the address stays empty and the last exchange says why.
	var failure error
	at := make([]offerAddress, 1)
	if w.rank == windowOwner {
		at[0], failure = w.createAndOffer(t, o)
	}
	if err := comm.Bcast(ctx, w.comm, at, windowOwner); err != nil {
		return err
	}
	var mine stepReport
	if at[0] != (offerAddress{}) {
		mine.HugeBytes, failure = w.mapAndReserve(ctx, at[0], o)
	}
	outcomes, err := t.endStep(ctx, mine, failure)
	if err != nil {
		return err
	}
	gclimit.Taken(w.parts.bytes()) // all ranks have now reserved their parts
	hugeBytes := 0
	for _, outcome := range outcomes {
		hugeBytes += outcome.HugeBytes
	}
	w.pageSize, w.contiguous = mainPageSize(w.parts.bytes(), hugeBytes), !o.Noncontiguous
	// The trailer stays out of the race detector's view, where its atomics would order all the ranks' accesses.
	if trailer := w.parts.trailer(o); trailer.len() > 0 {
		*o.Trailer = w.memory.bytes[trailer.start:trailer.end]
	}
	w.memory.bytes, w.unwatch, err = race.Watch(w.memory.segment.File(), w.memory.bytes)
	return err
}

// planLayout lays the parts out. Every rank comes to the same result.
func planLayout[T any](requests []stepReport, o options) (layout, error) {
	if err := checkRequests(requests, func(int) int { return windowOwner }); err != nil {
		return nil, err
	}
	partBytes := make([]int, len(requests))
	for rank, r := range requests {
		partBytes[rank] = r.Bytes
	}
	return newLayout(partBytes, max(o.Alignment, reflect.TypeFor[T]().Align()))
}

// createAndOffer makes the segment, and returns where the other ranks fetch it.
func (w *Window[T]) createAndOffer(t *collective, o options) (_ offerAddress, err error) {
	w.memory, err = createMemory(windowLabel, w.parts, t.comm.Size(), o)
	if err != nil {
		return offerAddress{}, err
	}
	if err := publish(w.memory.segment, o); err != nil {
		return offerAddress{}, err
	}
	return t.startOffer(w.memory.segment)
}

// mapAndReserve maps the owner's segment, and reserves this rank's part so that it lies on this rank's NUMA node.
func (w *Window[T]) mapAndReserve(ctx context.Context, at offerAddress, o options) (hugeBytes int, err error) {
	if w.rank != windowOwner {
		segment, err := shm.Fetch(ctx, at.String())
		if err != nil {
			return 0, err
		}
		if w.memory, err = mapMemory(segment, shm.ReadWrite, o); err != nil {
			return 0, err
		}
	}
	return w.memory.reserve(ctx, w.parts, w.rank, o)
}
