package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/collerr"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/winopt"
	"github.com/onecopy-hpc/onecopy/win"
)

// Option changes how Allocate takes its memory. Those of package win apply, such as [win.Interleave].
type Option = win.Option

// Lazy takes memory only as pages are touched, which suits a huge, sparse window. It is [win.Lazy].
func Lazy() Option { return win.Lazy() }

// partAlignment keeps the parts of two ranks from sharing a pair of cache lines, which CPUs prefetch together.
const partAlignment = 128

// Allocate makes a window in which this rank's part has localLen zeroed elements, as MPI_Win_allocate does.
// It is collective. Lengths may differ, or be 0. It works or fails on every rank, with a [*win.RankError]
// if one of them is the cause.
func Allocate[T any](ctx context.Context, c *comm.Comm, localLen int, opts ...Option) (*Window[T], error) {
	return build(ctx, c, func(w *Window[T], node *comm.Comm) (*win.Window[T], error) {
		options := slices.Concat([]Option{win.Align(partAlignment), winopt.WithTrailer(w.controlBytes(), &w.controls)}, opts)
		shared, err := win.AllocateShared[T](ctx, node, localLen, options...)
		if err != nil {
			return nil, err
		}
		w.owned = append(w.owned, shared)
		if w.controls == nil { // a named file holds only elements
			err = w.allocateControls(ctx, node)
		}
		return shared, err
	})
}

// Over makes an RMA window from existing shared windows, usually one on each node of c. A rank's part is its part of w.
// It is collective. The caller still owns w, and must close the result first.
func Over[T any](ctx context.Context, c *comm.Comm, w *win.Window[T]) (*Window[T], error) {
	return build(ctx, c, func(over *Window[T], node *comm.Comm) (*win.Window[T], error) {
		err := over.allocateControls(ctx, node)
		switch {
		case w == nil:
			return nil, errors.New("the shared window is nil")
		case w.Closed():
			return nil, ErrClosed
		}
		over.borrowed = w
		return w, err
	})
}

// Create makes a window of memory that the caller already has, as MPI_Win_create does. It is collective. Other
// processes cannot map that memory, so even ranks on the same node reach the part and its lock by messages. Allocate is
// faster. If local is the data of a [win.Table], an operation that would change it is an error.
func Create[T any](ctx context.Context, c *comm.Comm, local []T) (*Window[T], error) {
	return build(ctx, c, func(w *Window[T], _ *comm.Comm) (*win.Window[T], error) {
		w.local = local
		// All other ranks lock through the server, so nobody shares this rank's control block.
		w.localPeers = []int{w.rank}
		w.localRank = 0
		w.controls = elem.Bytes(make([]uint64, w.controlWords()))
		return nil, nil
	})
}

// memorySource is the step in which Allocate, Over and Create differ. It sets w.controls, and either returns the shared
// window that holds the parts or sets w.local.
type memorySource[T any] func(w *Window[T], node *comm.Comm) (*win.Window[T], error)

func build[T any](ctx context.Context, c *comm.Comm, memory memorySource[T]) (*Window[T], error) {
	w := &Window[T]{window: window{elemSize: elem.Size[T]()}}
	w.lifetime, w.endLifetime = context.WithCancel(context.Background())
	if err := w.setUp(ctx, c, memory); err != nil {
		_ = w.Close()
		return nil, fmt.Errorf("making an RMA window: %w", err)
	}
	return w, nil
}

// partInfo is what a rank tells the others about its part.
type partInfo struct {
	Length   int
	Datatype elem.Datatype
	Part     race.Part
	ReadOnly bool
	Messages bool // the rank reaches some part by messages, so servers are needed
	Failed   bool
}

func (w *Window[T]) setUp(ctx context.Context, c *comm.Comm, memory memorySource[T]) (err error) {
	w.comm, err = c.Dup(ctx)
	if err != nil {
		return err
	}
	node, err := w.comm.SplitShared(ctx)
	if err != nil {
		return err
	}
	defer node.Close()
	w.rank, w.localRank = c.Rank(), node.Rank()
	w.group = private.Of(w.comm)
	w.channel = w.group.NamedChannel(lane.RMAPassive, callOfTag)
	w.active = w.group.NamedChannel(lane.RMAActive, w.callOfActiveTag)
	w.targets = make([]targetState, c.Size())
	for rank := range w.targets {
		w.targets[rank].rank = rank
		if c.Node(rank) == c.Node(w.rank) {
			w.localPeers = append(w.localPeers, rank)
		}
	}

	shared, failure := memory(w, node)
	if failure == nil {
		w.chooseRoutes(c, shared)
	}
	datatype, typeErr := elem.DatatypeOf[T]()
	failure = cmp.Or(w.ownFailure(failure), typeErr)
	own := &w.targets[w.rank]
	own.part = race.Part(rand.Uint64())
	own.part.Publish(own.memory)
	mine := partInfo{
		Length: len(w.local), Datatype: datatype, Part: own.part,
		ReadOnly: mappings.IsReadOnly(own.memory), Messages: w.remoteRanks != nil, Failed: failure != nil,
	}
	serving, err := w.exchangeParts(ctx, mine, failure)
	if serving {
		w.startServer(reflect.TypeFor[T]().Kind())
	}
	return err
}

// chooseRoutes marks as direct each target whose part is mapped in this process, and lists the others in w.remoteRanks.
func (w *Window[T]) chooseRoutes(c *comm.Comm, shared *win.Window[T]) {
	if shared != nil {
		w.local = shared.Local()
	}
	for localRank, rank := range w.localPeers {
		part, mapped := w.local, rank == w.rank
		if !mapped {
			part, mapped = shared.PartOf(c, rank)
		}
		if t := &w.targets[rank]; mapped {
			t.direct = true
			t.memory, t.control = elem.Bytes(part), w.controlOf(localRank)
			t.updating = &t.control.updaters[w.localRank*cacheLineWords]
		}
	}
	for rank := range w.targets {
		if !w.targets[rank].direct {
			w.remoteRanks = append(w.remoteRanks, rank)
		}
	}
}

// ownFailure unwraps the error of a collective on the node's communicator, whose rank numbers are not the window's. It
// returns the cause on the rank at fault and nil on the others. exchangeParts then reports it with the right number.
func (w *window) ownFailure(err error) error {
	if failure, ok := errors.AsType[*win.RankError](err); ok {
		if failure.Rank != w.localRank {
			return nil
		}
		return failure.Err
	}
	return err
}

// exchangeParts gathers every rank's partInfo, and reports whether the ranks must start their servers. It is
// collective. If any rank passes a failure, it returns the same error on all ranks.
func (w *window) exchangeParts(ctx context.Context, mine partInfo, failure error) (serving bool, err error) {
	all := make([]partInfo, len(w.targets))
	if err := comm.Allgather(ctx, w.comm, []partInfo{mine}, all); err != nil {
		return false, err
	}
	if slices.ContainsFunc(all, func(d partInfo) bool { return d.Failed }) {
		return false, collerr.Agree(ctx, w.comm, failure)
	}
	for rank, d := range all {
		if d.Datatype != all[0].Datatype {
			return false, &win.RankError{Rank: rank, Err: errors.New("its element type is not that of rank 0")}
		}
		w.targets[rank].length, w.targets[rank].readOnly = d.Length, d.ReadOnly
		w.targets[rank].raceState = newRaceState(d.Part)
		serving = serving || d.Messages
	}
	return serving, nil
}
