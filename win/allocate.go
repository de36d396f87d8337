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
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/spares"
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
		private.Of(node).Spares.Clear() // memory or descriptors may be short
		return nil, fmt.Errorf("allocating a window: %w", err)
	}
	return w, nil
}

// allocate takes two rounds: one in which the ranks compare their arguments, and one in which they report the outcome.
func (w *Window[T]) allocate(ctx context.Context, c *comm.Comm, localLen int, opts []Option) error {
	o, optionErr := applyOptions(forWindow, opts, private.Of(c).OwnNode())
	a := allocation{memory: &w.memory}
	for rank := range c.Size() {
		if c.Node(rank) == c.Node(c.Rank()) {
			a.ranks = append(a.ranks, rank)
		}
		if c.Node(rank) != c.Node(0) && o.RMA == nil {
			return fmt.Errorf("ranks 0 and %d are on different nodes: pass the communicator from SplitShared", rank)
		}
	}
	a.localRank = slices.Index(a.ranks, c.Rank())
	bytes, invalid := bytesIn[T](localLen)
	mine := newRequest[T](bytes, o)
	key := spares.Key{Bytes: bytes, LocalRank: a.localRank, LocalRanks: len(a.ranks), Datatype: mine.Datatype, OptionsID: mine.OptionsID}
	if o.RMA != nil {
		key.TrailerBytes = o.RMA.TrailerBytes
		invalid = errors.Join(invalid, o.RMA.Invalid)
	}
	spare := private.Of(c).Spares.Take(key)
	w.memory = memory{spare.Segment, spare.Bytes}
	if file, _ := mappings.FileOf(w.memory.bytes); file != nil {
		mine.SpareID = file.ID
	}
	call, err := beginCollective(ctx, c, mine, errors.Join(invalid, optionErr), o)
	if err != nil {
		return err
	}
	defer func() { _ = call.closeOffer() }()
	a.collective = call
	w.comm, w.rank = call.comm, a.localRank
	w.contiguous = !o.Noncontiguous
	hugeBytes, err := a.run(ctx, max(o.Alignment, reflect.TypeFor[T]().Align()))
	if err != nil {
		return err
	}
	w.parts = a.parts
	gclimit.Taken(w.parts.bytes()) // all ranks have now reserved their parts
	w.pageSize = mainPageSize(w.parts.bytes(), hugeBytes)
	if a.haveSameSpare() {
		w.pageSize = spare.PageSize
	}
	if o.RMA != nil {
		a.fillRMA(o.RMA)
		o.RMA.Release = w.release
	}
	// A spare segment has no name, no special alignment and no pages from the pool, and zeroing it would fill a lazy window.
	if !o.Named && o.HugePages != shm.HugePagesRequired && o.Alignment <= os.Getpagesize() && (!o.Lazy || w.parts.bytes() == 0) {
		w.spareKey = &key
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

// run gives every rank its mapping, and returns how much of a new segment is in huge pages.
func (a *allocation) run(ctx context.Context, alignment int) (hugeBytes int, err error) {
	partBytes := make([]int, len(a.ranks))
	for i, rank := range a.ranks {
		partBytes[i] = a.requests[rank].Bytes
	}
	var failure error
	a.parts, failure = newLayout(partBytes, alignment)
	reusing := a.haveSameSpare()
	if reusing {
		a.zero()
	} else {
		_ = a.memory.close() // a spare segment that the other ranks do not have
		*a.memory = memory{}
	}
	if failure == nil && a.localRank == 0 && !reusing {
		failure = a.create()
	}
	// A named segment goes by an offer, because its holders must share the lock on the owner's descriptor.
	for byOffer := a.options.Named; ; byOffer = true {
		var mine stepReport
		if !reusing {
			mine, failure = a.share(ctx, byOffer, failure)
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

// haveSameSpare reports whether all ranks of the node have taken the same spare segment. They are then the very ranks that
// shared it, and none can reach it through the old window.
func (a *allocation) haveSameSpare() bool {
	id := a.requests[a.ranks[0]].SpareID
	return id != 0 && !slices.ContainsFunc(a.ranks, func(rank int) bool { return a.requests[rank].SpareID != id })
}

// zero clears this rank's share of a spare segment.
func (a *allocation) zero() {
	part := a.parts[a.localRank]
	clear(a.memory.bytes[part.start:part.end])
	if trailer := a.parts.trailer(a.options); a.localRank == 0 {
		clear(a.memory.bytes[trailer.start:trailer.end])
	}
}

// share passes a new segment from the owner to the node's other ranks, and reserves this rank's part. Failure is the
// owner's so far.
func (a *allocation) share(ctx context.Context, byOffer bool, failure error) (mine stepReport, err error) {
	if a.localRank == 0 {
		err = a.handOver(ctx, byOffer, failure)
	} else {
		mine.NeedsOffer, err = a.takeOver(ctx)
	}
	if err == nil && a.memory.segment != nil {
		mine.HugeBytes, err = a.memory.reserve(ctx, a.parts, a.localRank, a.options)
	}
	return mine, err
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
