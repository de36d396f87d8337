package rma_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

const ranks = 4

// setting is one way to run the suite: where the ranks are, where the window's memory comes from, and the budget.
type setting struct {
	name, memory string
	nodes        int
	budget       int64
}

var settings = []setting{
	{"shm", "Allocate", 1, comm.DefaultRecvBudget},
	{"tcp", "Allocate", ranks, comm.DefaultRecvBudget},
	{"mixed", "Allocate", 2, comm.DefaultRecvBudget},
	{"mixed over a shared window", "Over", 2, comm.DefaultRecvBudget},
	{"mixed over own memory without buffering", "Create", 2, 0},
}

// rank is one rank's view of a test. Its checks panic, which fails the rank and so frees the others.
type rank struct {
	*comm.Comm
	ctx     context.Context
	setting setting
}

var errDies = errors.New("this rank dies on purpose")

// inEverySetting runs a test on every rank, once for each of the settings.
func inEverySetting(t *testing.T, test func(r *rank)) {
	t.Parallel()
	for _, s := range settings {
		t.Run(s.name, func(t *testing.T) { s.run(t, test) })
	}
}

func (s setting) run(t testing.TB, test func(r *rank)) {
	job := commtest.Job{Ranks: ranks, Nodes: s.nodes, Options: []comm.Option{comm.WithRecvBudget(s.budget)}}
	errs := job.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) error {
		test(&rank{world, ctx, s})
		return nil
	})
	for number, err := range errs {
		if err != nil && !errors.Is(err, errDies) {
			t.Errorf("rank %d: %v", number, err)
		}
	}
}

func must(errs ...error) {
	if err := errors.Join(errs...); err != nil {
		panic(err)
	}
}

// got returns the value of a call that must succeed.
func got[T any](value T, err error) T {
	must(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func same[T any](value, want T) {
	if !reflect.DeepEqual(value, want) {
		panic(fmt.Errorf("got %.300s; want %.300s", fmt.Sprint(value), fmt.Sprint(want)))
	}
}

// sameElements is for long slices, on which the race detector makes reflection crawl.
func sameElements[T comparable](values, want []T) {
	if !slices.Equal(values, want) {
		same(values, want)
	}
}

// fails checks that err is of type E.
func fails[E error](err error) {
	if found, ok := errors.AsType[E](err); !ok {
		panic(fmt.Errorf("got %w; want a %T", err, found))
	}
}

func is(err, want error) {
	if !errors.Is(err, want) {
		panic(fmt.Errorf("got %w; want %w", err, want))
	}
}

// blames checks that err reports the failure of a given rank.
func blames(err error, dead int) {
	if failure, ok := errors.AsType[*comm.RankFailedError](err); !ok || failure.Rank != dead {
		panic(fmt.Errorf("got %w; want the failure of rank %d", err, dead))
	}
}

// open makes a window in the setting's way, and returns a function that closes all of it.
func open[T any](r *rank, length int) (*rma.Window[T], func()) {
	var w *rma.Window[T]
	switch r.setting.memory {
	case "Allocate":
		w = got(rma.Allocate[T](r.ctx, r.Comm, length))
	case "Create":
		w = got(rma.Create(r.ctx, r.Comm, make([]T, length)))
	default:
		// In reverse, so that the shared window's ranks are not in the order of the world's.
		node := got(r.Split(r.ctx, r.Node(r.Rank()), -r.Rank()))
		shared := got(win.AllocateShared[T](r.ctx, node, length))
		w = got(rma.Over(r.ctx, r.Comm, shared))
		return w, func() { must(w.Close(), shared.Close(), node.Close()) }
	}
	return w, func() { must(w.Close()) }
}

func (r *rank) barrier()             { must(r.Barrier(r.ctx)) }
func (r *rank) next(by int) int      { return (r.Rank() + by) % ranks }
func (r *rank) signal(to int)        { must(comm.Send[byte](r.ctx, r.Comm, nil, to, 0)) }
func (r *rank) awaitSignal(from int) { got(comm.Recv[byte](r.ctx, r.Comm, nil, from, 0)) }

// cancelled returns a context that has already ended.
func (r *rank) cancelled() context.Context {
	ctx, cancel := context.WithCancel(r.ctx)
	cancel()
	return ctx
}

func sequence[T comm.Number](length, first int) []T {
	values := make([]T, length)
	for i := range values {
		values[i] = T(first + i)
	}
	return values
}
