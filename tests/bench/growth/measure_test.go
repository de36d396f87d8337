package growth

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
	"github.com/onecopy-hpc/onecopy/win"
)

// rank is one of the job's two ranks. Both take on the same load, and call the same operations.
type rank struct {
	ctx         context.Context
	world, node *comm.Comm
	peer        int

	added    int            // units of load
	requests []comm.Request // those of the load, which never finish
	calls    int            // of the operation that is being timed

	// These are made after the load, as the last of their kind.
	latest *comm.Comm
	window *rma.Window[int]
	shared *win.Window[int]

	in, out []int // an element for each rank
}

var measure = workload.Define("growth", func(ctx context.Context, world *comm.Comm, name string) ([]row, error) {
	l := loads[slices.IndexFunc(loads, func(l load) bool { return l.name == name })]
	node, err := world.SplitShared(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &rank{ctx: ctx, world: world, node: node, peer: 1 - world.Rank(), in: make([]int, 2), out: make([]int, 2)}
	usual, err := r.timeAllUnder(l, l.usual)
	if err != nil {
		return nil, err
	}
	ten, err := r.timeAllUnder(l, factor*l.usual)
	if err != nil {
		return nil, err
	}
	rows := make([]row, len(operations))
	for i, op := range operations {
		rows[i] = row{Operation: op.name, Usual: usual[i], Ten: ten[i]}
	}
	return rows, nil
})

// timeAllUnder raises the load to the given number of units, and times each operation.
func (r *rank) timeAllUnder(l load, units int) (times []time.Duration, err error) {
	for ; r.added < units; r.added++ {
		if err := l.add(r); err != nil {
			return nil, fmt.Errorf("adding %s: %w", l.name, err)
		}
	}
	if err := r.makeLatest(); err != nil {
		return nil, err
	}
	runtime.GC()
	for _, op := range operations {
		took, err := r.time(op)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", op.name, err)
		}
		times = append(times, took)
	}
	return times, errors.Join(r.shared.Free(r.ctx), r.window.Free(r.ctx), r.latest.Close())
}

func (r *rank) makeLatest() (err error) {
	r.latest, err = r.world.Dup(r.ctx)
	if err != nil {
		return err
	}
	r.window, err = rma.Allocate[int](r.ctx, r.world, 2)
	if err != nil {
		return err
	}
	r.shared, err = win.AllocateShared[int](r.ctx, r.node, 1)
	return err
}

const (
	shortestBatch = 2 * time.Millisecond
	batches       = 5
)

// time returns the median of several batches, scaled to 1,000 calls.
func (r *rank) time(op operation) (time.Duration, error) {
	var times []time.Duration
	for calls := 4; len(times) < batches; {
		took, err := r.timeBatch(op, calls)
		if err != nil {
			return 0, err
		}
		if took < shortestBatch {
			calls, times = 2*calls, nil // an earlier batch of this length was held up
		} else {
			times = append(times, took*1000/time.Duration(calls))
		}
	}
	slices.Sort(times)
	return times[batches/2], nil
}

// timeBatch times a batch of calls. Both ranks get the time of the slower one.
func (r *rank) timeBatch(op operation, calls int) (time.Duration, error) {
	start := time.Now()
	for range calls {
		r.calls++
		if err := op.call(r); err != nil {
			return 0, err
		}
	}
	took := []time.Duration{time.Since(start)}
	err := comm.Allreduce(r.ctx, r.world, took, took, comm.Max)
	return took[0], err
}
