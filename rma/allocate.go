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
	return build(c, func(w *Window[T]) ([]winopt.Part, error) {
		asked := w.newRequest(winopt.Part{Length: localLen, Messages: len(w.localPeers) < c.Size()})
		shared, err := win.AllocateShared[T](ctx, c, localLen, slices.Concat([]Option{win.Align(partAlignment), asked.Option}, opts)...)
		if err != nil {
			return nil, err
		}
		w.adopt(asked)
		w.local = shared.Local()
		for localRank, rank := range w.localPeers {
			part, _ := shared.Query(localRank) // the rank exists, and the window is open
			w.targets[rank].setDirect(elem.Bytes(part))
		}
		if asked.Trailer == nil { // a named file holds only elements
			err = w.allocateControls(ctx, w.comm, w.newRequest(winopt.Part{}))
		}
		return asked.Parts, err
	})
}

// Over makes an RMA window from existing shared windows, usually one on each node of c. A rank's part is its part of w.
// It is collective. The caller still owns w, and must close the result first.
func Over[T any](ctx context.Context, c *comm.Comm, w *win.Window[T]) (*Window[T], error) {
	return build(c, func(over *Window[T]) ([]winopt.Part, error) {
		var invalid error
		mapped := 0
		switch {
		case w == nil:
			invalid = errors.New("the shared window is nil")
		case w.Closed():
			invalid = ErrClosed
		default:
			mapped = over.borrow(c, w)
		}
		asked := over.newRequest(winopt.Part{Length: len(over.local), Messages: mapped < c.Size()})
		asked.Invalid = invalid
		err := over.allocateControls(ctx, c, asked)
		return asked.Parts, err
	})
}

// borrow makes direct each target that has a part in a shared window, and returns their number.
func (w *Window[T]) borrow(c *comm.Comm, shared *win.Window[T]) (direct int) {
	w.borrowed, w.local = shared, shared.Local()
	for _, rank := range w.localPeers {
		part, mapped := w.local, rank == w.rank
		if !mapped {
			part, mapped = shared.PartOf(c, rank)
		}
		if mapped {
			w.targets[rank].setDirect(elem.Bytes(part))
			direct++
		}
	}
	return direct
}

// Create makes a window of memory that the caller already has, as MPI_Win_create does. It is collective. Other
// processes cannot map that memory, so even ranks on the same node reach the part and its lock by messages. Allocate is
// faster. If local is the data of a [win.Table], an operation that would change it is an error.
func Create[T any](ctx context.Context, c *comm.Comm, local []T) (*Window[T], error) {
	return build(c, func(w *Window[T]) ([]winopt.Part, error) {
		w.local = local
		own := &w.targets[w.rank]
		own.setDirect(elem.Bytes(local))
		// All other ranks lock through the server, so nobody shares this rank's control block.
		w.localPeers, w.localRank = []int{w.rank}, 0
		w.controls = elem.Bytes(make([]uint64, w.controlWords()))
		mine := winopt.Part{Length: len(local), RaceID: own.part, ReadOnly: mappings.IsReadOnly(own.memory), Messages: c.Size() > 1}
		return w.exchangeParts(ctx, c, mine)
	})
}

// exchangeParts is the one round of Create. It sets w.comm, and returns every rank's part.
func (w *Window[T]) exchangeParts(ctx context.Context, c *comm.Comm, mine winopt.Part) (parts []winopt.Part, err error) {
	type typedPart struct {
		Part     winopt.Part
		Datatype elem.Datatype
	}
	datatype, invalid := elem.DatatypeOf[T]()
	var all []typedPart
	w.comm, all, err = collerr.Dup(ctx, c, typedPart{mine, datatype}, invalid)
	for rank, p := range all {
		if p.Datatype != all[0].Datatype {
			return nil, &win.RankError{Rank: rank, Err: errors.New("its element type is not that of rank 0")}
		}
		parts = append(parts, p.Part)
	}
	return parts, err
}

// build makes a window. Agree is the collective step, in which Allocate, Over and Create differ. It sets w.comm, w.controls
// and w.local, marks the direct targets, and returns every rank's part.
func build[T any](c *comm.Comm, agree func(*Window[T]) ([]winopt.Part, error)) (*Window[T], error) {
	w := &Window[T]{window: window{elemSize: elem.Size[T](), rank: c.Rank(), targets: make([]targetState, c.Size())}}
	w.lifetime, w.endLifetime = context.WithCancel(context.Background())
	for rank := range w.targets {
		w.targets[rank].rank, w.targets[rank].localLock.mu = rank, &w.mu
		if c.Node(rank) == c.Node(w.rank) {
			w.localPeers = append(w.localPeers, rank)
		}
	}
	w.localRank = slices.Index(w.localPeers, w.rank)
	w.targets[w.rank].part = race.Part(rand.Uint64())
	parts, err := agree(w)
	if err != nil {
		_ = w.Close()
		return nil, fmt.Errorf("making an RMA window: %w", err)
	}
	w.connect(parts)
	if slices.ContainsFunc(parts, func(p winopt.Part) bool { return p.Messages }) {
		w.startServer(reflect.TypeFor[T]().Kind())
	}
	return w, nil
}

// newRequest returns what this rank asks of win.AllocateShared: room for the control blocks, and the exchange of the parts.
func (w *window) newRequest(own winopt.Part) *winopt.RMA {
	own.RaceID = w.targets[w.rank].part
	return &winopt.RMA{Own: own, TrailerBytes: w.controlBytes()}
}

// adopt takes over the shared window that was allocated for a request. The first such window supplies the communicator.
func (w *window) adopt(asked *winopt.RMA) {
	w.owned = append(w.owned, asked.Release)
	w.comm, w.controls = cmp.Or(w.comm, asked.Comm), asked.Trailer
}

// allocateControls gives the control blocks a segment of their own. It is collective.
func (w *Window[T]) allocateControls(ctx context.Context, c *comm.Comm, asked *winopt.RMA) error {
	_, err := win.AllocateShared[T](ctx, c, 0, win.Lazy(), asked.Option)
	if err == nil {
		w.adopt(asked)
	}
	return err
}

func (t *targetState) setDirect(memory []byte) { t.direct, t.memory = true, memory }

// connect opens the window's channels, and completes the state of each target.
func (w *window) connect(parts []winopt.Part) {
	w.group = private.Of(w.comm)
	w.channel = w.group.NamedChannel(lane.RMAPassive, callOfTag)
	w.active = w.group.NamedChannel(lane.RMAActive, w.callOfActiveTag)
	for localRank, rank := range w.localPeers {
		if t := &w.targets[rank]; t.direct {
			t.control = w.controlOf(localRank)
			t.updating = &t.control.updaters[w.localRank]
		}
	}
	for rank, part := range parts {
		t := &w.targets[rank]
		t.length, t.readOnly, t.raceState = part.Length, part.ReadOnly, newRaceState(part.RaceID)
		if !t.direct {
			w.remote = append(w.remote, t)
		}
	}
	own := &w.targets[w.rank]
	own.part.Publish(own.memory)
}
