package win

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/winopt"
	"github.com/onecopy-hpc/onecopy/shm"
)

const windowLabel = "onecopy-window"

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

// allocate takes two rounds: one in which the ranks compare their arguments, and one in which they report the outcome.
func (w *Window[T]) allocate(ctx context.Context, c *comm.Comm, localLen int, opts []Option) error {
	o, optionErr := applyOptions(opts, private.Of(c).OwnNode())
	for rank := 0; rank < c.Size() && o.RMA == nil; rank++ {
		if c.Node(rank) != c.Node(0) {
			return fmt.Errorf("ranks 0 and %d are on different nodes: pass the communicator from SplitShared", rank)
		}
	}
	bytes, invalid := bytesIn[T](localLen)
	call, err := beginCollective[T](ctx, c, bytes, errors.Join(invalid, optionErr), o)
	if err != nil {
		return err
	}
	defer func() { _ = call.closeOffer() }()
	a := allocation{collective: call, memory: &w.memory, ranks: call.nodes.ranksWith(c.Rank())}
	a.localRank = slices.Index(a.ranks, c.Rank())
	w.comm, w.rank = call.comm, a.localRank
	w.contiguous = !o.Noncontiguous
	hugeBytes, err := a.run(ctx, max(o.Alignment, reflect.TypeFor[T]().Align()))
	if err != nil {
		return err
	}
	w.parts = a.parts
	gclimit.Taken(w.parts.bytes()) // all ranks have now reserved their parts
	w.pageSize = mainPageSize(w.parts.bytes(), hugeBytes)
	if o.RMA != nil {
		a.fillRMA(o.RMA)
	}
	w.memory.bytes, w.unwatch, err = race.Watch(w.memory.segment.File(), w.memory.bytes)
	return err
}

// allocation is one rank's state while the ranks of a node get the memory of a window.
type allocation struct {
	*collective
	ranks     []int // those of this node; the first is the owner, which has no special role afterwards
	localRank int   // this rank's index in ranks and in parts
	parts     layout
	memory    *memory // the window's, which closes it even if the allocation fails
}

// run gives every rank its mapping, and returns how much of this node's window is in huge pages.
func (a *allocation) run(ctx context.Context, alignment int) (hugeBytes int, err error) {
	partBytes := make([]int, len(a.ranks))
	for i, rank := range a.ranks {
		partBytes[i] = a.requests[rank].Bytes
	}
	var failure error
	a.parts, failure = newLayout(partBytes, alignment)
	if failure == nil && a.localRank == 0 {
		failure = a.create()
	}
	// A named segment goes by an offer, because its holders must share the lock on the owner's descriptor.
	for byOffer := a.options.Named; ; byOffer = true {
		var mine stepReport
		if a.localRank == 0 {
			failure = a.handOver(ctx, byOffer, failure)
		} else {
			mine.NeedsOffer, failure = a.takeOver(ctx)
		}
		if failure == nil && a.memory.segment != nil {
			mine.HugeBytes, failure = a.memory.reserve(ctx, a.parts, a.localRank, a.options)
		}
		reports, err := a.endStep(ctx, mine, failure)
		if err != nil {
			return 0, err
		}
		if !slices.ContainsFunc(reports, func(r stepReport) bool { return r.NeedsOffer }) {
			for _, rank := range a.ranks {
				hugeBytes += reports[rank].HugeBytes
			}
			return hugeBytes, nil
		}
	}
}

func (a *allocation) create() (err error) {
	*a.memory, err = createMemory(windowLabel, a.parts, len(a.ranks), a.options)
	if err != nil {
		return err
	}
	return publish(a.memory.segment, a.options)
}

// handover tells a rank where to get the owner's segment: through /proc if PID is set, and otherwise at Address. It is zero
// if the owner has failed.
type handover struct {
	PID     int
	File    sharedbuf.Ref
	Address offerAddress
}

// handOver sends the handover to the node's other ranks, and returns the owner's failure, if there is one by then.
func (a *allocation) handOver(ctx context.Context, byOffer bool, failure error) error {
	where := make([]handover, 1)
	if failure == nil && len(a.ranks) > 1 {
		if file, found := sharedbuf.Locate(a.memory.bytes); found && !byOffer {
			where[0] = handover{PID: pid, File: file}
		} else {
			_ = a.closeOffer() // that of the first attempt
			where[0].Address, failure = a.startOffer(a.memory.segment)
		}
	}
	for _, rank := range a.ranks[1:] {
		_ = comm.Send(ctx, a.comm, where, rank, 0) // whatever fails this send also fails endStep
	}
	return failure
}

var pid = os.Getpid()

// takeOver maps the owner's segment, unless this rank has it already. If /proc does not lead to the segment, as from
// another pid namespace, it asks for an offer.
func (a *allocation) takeOver(ctx context.Context) (needsOffer bool, err error) {
	received := make([]handover, 1)
	_, err = comm.Recv(ctx, a.comm, received, a.ranks[0], 0)
	where := received[0]
	if err != nil || where == (handover{}) || a.memory.segment != nil {
		return false, err
	}
	var segment *shm.Segment
	if where.PID == 0 {
		segment, err = shm.Fetch(ctx, where.Address.String())
	} else if file := sharedbuf.OpenWritable(where.PID, where.File); file != nil {
		segment, err = shm.FromFile(file, "")
	} else {
		return true, nil
	}
	if err == nil {
		*a.memory, err = mapMemory(segment, shm.ReadWrite, a.options)
	}
	return false, err
}

// fillRMA gives package rma the results that it has asked for.
func (a *allocation) fillRMA(r *winopt.RMA) {
	r.Comm = a.comm
	r.Parts = make([]winopt.Part, len(a.requests))
	for rank := range r.Parts {
		r.Parts[rank] = a.requests[rank].RMAPart
	}
	// Take the trailer from the real mapping. If the race detector saw the atomics in it, it would consider all the
	// ranks' accesses ordered, and report nothing.
	if trailer := a.parts.trailer(a.options); trailer.len() > 0 {
		r.Trailer = a.memory.bytes[trailer.start:trailer.end]
	}
}
