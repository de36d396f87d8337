package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/onecopy-hpc/onecopy/comm"
)

const master = 0

const (
	tagTask = iota
	tagResult
	tagStop
)

// task is the numbers from From up to, but not including, To.
type task struct{ From, To int }

// runMaster hands out the tasks, one at a time to each worker, and returns the sum of their results.
func runMaster(ctx context.Context, world *comm.Comm, todo []task, log io.Writer) (sum int, err error) {
	var (
		idle     []int
		assigned = make([]task, world.Size()) // this slice and the next two are indexed by rank
		results  = make([]int, world.Size())
		pending  = make([]comm.Request, world.Size())
	)
	for worker := 1; worker < world.Size(); worker++ {
		idle = append(idle, worker)
	}
	for unfinished := len(todo); unfinished > 0; {
		handedOut := min(len(idle), len(todo))
		for i, worker := range idle[:handedOut] {
			assigned[worker] = todo[i]
			// If the worker is dead, the receive fails too, so deaths are handled in one place.
			if err := comm.Send(ctx, world, todo[i:i+1], worker, tagTask); err != nil && !isDeath(err) {
				return 0, err
			}
			pending[worker] = comm.Irecv(world, results[worker:worker+1], worker, tagResult)
		}
		idle = idle[handedOut:]
		todo = todo[handedOut:]
		switch worker, _, err := comm.WaitAny(ctx, pending); {
		case isDeath(err):
			fmt.Fprintf(log, "Worker %d has died. Its task, %d to %d, goes back in the queue.\n",
				worker, assigned[worker].From, assigned[worker].To)
			todo = append(todo, assigned[worker])
		case err != nil:
			return 0, err
		case worker < 0:
			return 0, fmt.Errorf("no worker is left for the last %d tasks", unfinished)
		default:
			sum += results[worker]
			unfinished--
			idle = append(idle, worker)
		}
	}
	// Idle workers are stopped only now, because the last task's worker might have died and needed a replacement.
	for _, worker := range idle {
		if err := comm.Send[task](ctx, world, nil, worker, tagStop); err != nil && !isDeath(err) {
			return 0, err
		}
	}
	return sum, nil
}

func isDeath(err error) bool {
	_, dead := errors.AsType[*comm.RankFailedError](err)
	return dead
}

// runWorker solves the master's tasks until the master tells it to stop.
func runWorker(ctx context.Context, world *comm.Comm, solve func(task) int) error {
	next := make([]task, 1)
	for {
		status, err := comm.Recv(ctx, world, next, master, comm.AnyTag)
		if err != nil || status.Tag == tagStop {
			return err
		}
		if err := comm.Send(ctx, world, []int{solve(next[0])}, master, tagResult); err != nil {
			return err
		}
	}
}

// split cuts the numbers below a limit into tasks.
func split(below int) []task {
	tasks := make([]task, 100)
	for i := range tasks {
		tasks[i] = task{below * i / len(tasks), below * (i + 1) / len(tasks)}
	}
	return tasks
}

// countPrimes stands in for a real program's work.
func countPrimes(t task) (count int) {
numbers:
	for n := max(t.From, 2); n < t.To; n++ {
		for divisor := 2; divisor*divisor <= n; divisor++ {
			if n%divisor == 0 {
				continue numbers
			}
		}
		count++
	}
	return count
}
