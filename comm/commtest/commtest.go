// Package commtest runs a parallel job inside one test, with a goroutine for each rank. The ranks use the
// real links, shared memory within a simulated node and TCP between nodes, and the race detector sees them all.
package commtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport"
)

// Job describes a job to run.
type Job struct {
	Ranks int
	// Nodes is how many nodes the ranks are dealt onto, consecutive ones together. The default is 1.
	Nodes int
	// Options apply to every rank. With comm.WithInProcess(false), ranks wait just as separate processes do, which is slower here.
	Options []comm.Option
	// Timeout ends the ranks' context, which turns a deadlock into errors that say who waited for whom.
	// The default is DefaultTimeout.
	Timeout time.Duration
}

// DefaultTimeout is the Timeout of a Job that sets none.
const DefaultTimeout = 2 * time.Minute

// Run runs fn as every rank of a job on one node, and fails the test if any rank fails.
func Run(t testing.TB, ranks int, fn func(context.Context, *comm.Comm) error) {
	t.Helper()
	Job{Ranks: ranks}.Run(t, fn)
}

// Run runs fn as every rank, and fails the test if any rank fails.
func (j Job) Run(t testing.TB, fn func(context.Context, *comm.Comm) error) {
	t.Helper()
	var failures []error
	var timeout error // has the same text on all ranks
	for rank, err := range j.Errors(t.Context(), fn) {
		if _, timedOut := errors.AsType[*timeoutError](err); timedOut {
			timeout = err
		} else if err != nil {
			failures = append(failures, fmt.Errorf("rank %d: %w", rank, err))
		}
	}
	if err := errors.Join(append(failures, timeout)...); err != nil {
		t.Fatal(err)
	}
}

var errExited = errors.New("the rank's goroutine exited, as t.Fatal makes it do")

// Errors runs fn as every rank, and returns how each ended. A rank that returns an error or panics is dead
// to the others, which go on: that is the way to test a program's handling of failure.
// The error of a rank that the Timeout has ended says what all ranks were doing, and wraps the error that fn returned.
func (j Job) Errors(ctx context.Context, fn func(context.Context, *comm.Comm) error) []error {
	nodes := cmp.Or(j.Nodes, 1)
	if nodes < 1 || j.Ranks < nodes {
		return []error{fmt.Errorf("%d ranks cannot fill %d nodes", j.Ranks, nodes)}
	}
	watchdog := newWatchdog(ctx, j.Ranks, cmp.Or(j.Timeout, DefaultTimeout))
	defer watchdog.ctx.cancel(nil)
	joined := func(ctx context.Context, world *comm.Comm) error {
		watchdog.worlds[world.Rank()].Store(world)
		return fn(ctx, world)
	}
	race.SetInProcess()
	errs := make([]error, j.Ranks)
	var ranks sync.WaitGroup
	for rank, exchange := range transport.InProcess(j.Ranks) {
		place := comm.WithPlace(rank, j.Ranks, fmt.Sprint(rank*nodes/j.Ranks), exchange)
		options := append([]comm.Option{place, comm.WithContext(watchdog.ctx), comm.WithInProcess(true)}, j.Options...)
		ranks.Go(func() {
			errs[rank] = errExited
			errs[rank] = watchdog.explain(comm.Run(joined, options...))
		})
	}
	finished := make(chan struct{})
	go func() {
		ranks.Wait()
		close(finished)
	}()
	watchdog.watch(finished)
	return errs
}
