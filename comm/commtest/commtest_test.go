package commtest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

func TestRanksArePlacedOnNodesInOrder(t *testing.T) {
	for nodes, want := range map[int][]int{0: {0, 0, 0, 0, 0}, 2: {0, 0, 0, 1, 1}, 5: {0, 1, 2, 3, 4}} {
		got := slices.Repeat([]int{-1}, 5)
		commtest.Job{Ranks: 5, Nodes: nodes}.Run(t, func(_ context.Context, world *comm.Comm) error {
			got[world.Rank()] = world.Node(world.Rank())
			return nil
		})
		if !slices.Equal(got, want) {
			t.Errorf("with Nodes %d the ranks are on %v; want %v", nodes, got, want)
		}
	}
}

func TestAnInvalidJobIsAnError(t *testing.T) {
	for _, job := range []commtest.Job{
		{}, {Ranks: -1}, {Ranks: 2, Nodes: 3}, {Ranks: 2, Nodes: -1}, {Ranks: 2, Options: []comm.Option{comm.WithRecvBudget(-1)}},
		{Ranks: 2, Options: []comm.Option{comm.WithPeerTimeout(time.Millisecond)}},
	} {
		errs := job.Errors(t.Context(), func(context.Context, *comm.Comm) error { return nil })
		if len(errs) == 0 || slices.Contains(errs, nil) {
			t.Errorf("%+v gave %v", job, errs)
		}
	}
}

// recorder stands in for a test that is meant to fail.
type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Fatal(args ...any) { r.failure = fmt.Sprint(args...) }

func TestEveryWayToFailFailsTheTestAndKillsOnlyThatRank(t *testing.T) {
	for want, fail := range map[string]func(*comm.Comm) error{
		"bad input":          func(*comm.Comm) error { return errors.New("bad input") },
		"commtest_test.go":   func(*comm.Comm) error { panic("with its stack") },
		"aborted: no memory": func(world *comm.Comm) error { world.Abort(errors.New("no memory")); return nil },
		"t.Fatal":            func(*comm.Comm) error { runtime.Goexit(); return nil },
	} {
		test := &recorder{TB: t}
		commtest.Job{Ranks: 3, Nodes: 2}.Run(test, func(ctx context.Context, world *comm.Comm) error {
			if world.Rank() == 1 {
				return fail(world)
			}
			if failed, ok := errors.AsType[*comm.RankFailedError](world.Barrier(ctx)); !ok || failed.Rank != 1 {
				t.Errorf("%s: rank %d was told %v", want, world.Rank(), failed)
			}
			return nil
		})
		if !strings.HasPrefix(test.failure, "rank 1: ") || !strings.Contains(test.failure, want) || strings.Contains(test.failure, "rank 2") {
			t.Errorf("the test failed with %q; want rank 1 alone, and %q", test.failure, want)
		}
	}
}

func TestTheTimeoutTurnsADeadlockIntoErrors(t *testing.T) {
	job := commtest.Job{Ranks: 2, Timeout: 200 * time.Millisecond, Options: []comm.Option{comm.WithRecvBudget(0)}}
	errs := job.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) error {
		return comm.Send(ctx, world, []int{1}, 1-world.Rank(), 0)
	})
	if slices.Contains(errs, nil) || !errors.Is(errors.Join(errs...), context.DeadlineExceeded) {
		t.Errorf("the ranks ended with %v", errs)
	}
}

// This test matters under the race detector, which must not report the accesses to the counter.
func TestDataOrderedByAMessageIsNoRace(t *testing.T) {
	for _, nodes := range []int{1, 2} {
		for _, length := range []int{0, 100_000} {
			const rounds = 20
			counter := 0
			commtest.Job{Ranks: 2, Nodes: nodes}.Run(t, func(ctx context.Context, world *comm.Comm) (err error) {
				token := make([]byte, length)
				for turn := 0; turn < rounds && err == nil; turn++ {
					if turn%2 == world.Rank() {
						counter++
						err = comm.Send(ctx, world, token, 1-world.Rank(), 0)
					} else {
						_, err = comm.Recv(ctx, world, token, 1-world.Rank(), 0)
					}
				}
				return err
			})
			if counter != rounds {
				t.Errorf("the counter is %d; want %d", counter, rounds)
			}
		}
	}
}
