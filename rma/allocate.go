package rma

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/internal/verdict"
	"github.com/onecopy-hpc/onecopy/win"
)

// Option changes how Allocate takes its memory. Those of package win apply, such as [win.Interleave].
type Option = win.Option

// Lazy takes memory only as pages are touched, which suits a huge, sparse window. It is [win.Lazy].
func Lazy() Option { return win.Lazy() }

// partAlignment keeps two ranks' parts out of one pair of cache lines.
const partAlignment = 128

// Allocate makes a window in which this rank's part has localLen zeroed elements, as MPI_Win_allocate does.
// It is collective. Lengths may differ, or be 0. It works or fails on every rank, with a [*win.RankError]
// if one of them is the cause.
func Allocate[T any](ctx context.Context, c *comm.Comm, localLen int, opts ...Option) (*Window[T], error) {
	return build(ctx, c, func(w *Window[T], node *comm.Comm) (*win.Window[T], error) {
		shared, err := win.AllocateShared[T](ctx, node, localLen, append([]Option{win.Align(partAlignment)}, opts...)...)
		if err == nil {
			w.owned = shared
		}
		return shared, err
	})
}

// Over makes a window of shared windows, usually one on each node of c: a rank's part is its part of w.
// It is collective. Close the result before w, which stays the caller's.
func Over[T any](ctx context.Context, c *comm.Comm, w *win.Window[T]) (*Window[T], error) {
	return build(ctx, c, func(over *Window[T], _ *comm.Comm) (*win.Window[T], error) {
		switch {
		case w == nil:
			return nil, errors.New("the shared window is nil")
		case w.Closed():
			return nil, ErrClosed
		}
		over.borrowed = w
		return w, nil
	})
}

// Create makes a window of memory that the caller has, as MPI_Win_create does. It is collective.
// Other processes cannot map that memory, so even those on the node reach it by messages: prefer Allocate.
func Create[T any](ctx context.Context, c *comm.Comm, local []T) (*Window[T], error) {
	return build(ctx, c, func(w *Window[T], _ *comm.Comm) (*win.Window[T], error) {
		w.local = local
		return nil, elem.Check[T]()
	})
}

// source gives a window its memory: a shared window, or else by setting local.
type source[T any] func(w *Window[T], node *comm.Comm) (*win.Window[T], error)

func build[T any](ctx context.Context, c *comm.Comm, memory source[T]) (*Window[T], error) {
	w := &Window[T]{}
	w.life, w.finish = context.WithCancel(context.Background())
	if err := w.setUp(ctx, c, memory); err != nil {
		_ = w.Close()
		return nil, fmt.Errorf("making an RMA window: %w", err)
	}
	return w, nil
}

// description is what a rank tells the others about its part.
type description struct {
	Length, Elem int
	Kind         reflect.Kind
	Messages     bool // it reaches some part by messages
	Failed       bool
}

func (w *Window[T]) setUp(ctx context.Context, c *comm.Comm, memory source[T]) (err error) {
	if w.comm, err = c.Dup(ctx); err != nil {
		return err
	}
	node, err := w.comm.SplitShared(ctx)
	if err != nil {
		return err
	}
	defer node.Close()
	w.channel, w.rank, w.seat, w.elem = private.Channel(w.comm), c.Rank(), node.Rank(), elem.Size[T]()
	w.channel.NameCalls(callOfTag)
	w.targets = make([]target, c.Size())
	for rank := range w.targets {
		w.targets[rank].rank = rank
		if c.Node(rank) == c.Node(w.rank) {
			w.neighbours = append(w.neighbours, rank)
		}
	}

	shared, failure := memory(w, node)
	if shared != nil {
		w.local = shared.Local()
	}
	failure = w.renumber(errors.Join(failure, w.mapControls(ctx, node)))
	for rank := range w.targets {
		t := &w.targets[rank]
		if rank == w.rank {
			t.memory, t.direct = elem.Bytes(w.local), true
		} else if shared != nil {
			part, ok := shared.PartOf(c, rank)
			t.memory, t.direct = elem.Bytes(part), ok
		}
		if !t.direct {
			w.served = append(w.served, rank)
		}
	}
	mine := description{len(w.local), w.elem, reflect.TypeFor[T]().Kind(), w.served != nil, failure != nil}
	return w.compare(ctx, mine, failure)
}

// renumber turns an error about a rank of the node into one that this rank has, or none if another does.
func (w *window) renumber(err error) error {
	if failure, ok := errors.AsType[*win.RankError](err); ok {
		if failure.Rank != w.seat {
			return nil
		}
		return failure.Err
	}
	return err
}

func (w *window) compare(ctx context.Context, mine description, failure error) error {
	all := make([]description, len(w.targets))
	if err := comm.Allgather(ctx, w.comm, []description{mine}, all); err != nil {
		return err
	}
	serving := false
	for rank, d := range all {
		if d.Failed {
			return verdict.Spread(ctx, w.comm, failure)
		}
		w.targets[rank].length, serving = d.Length, serving || d.Messages
	}
	for rank, d := range all {
		if d.Elem != all[0].Elem || d.Kind != all[0].Kind {
			return &win.RankError{Rank: rank, Err: errors.New("its element type is not that of rank 0")}
		}
	}
	if serving {
		w.startServer(mine.Kind)
	}
	return nil
}
