package main

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// farm counts the primes below 100,000 on 4 ranks. The ranks listed in crashing die at their first task.
func farm(t *testing.T, nodes int, crashing ...int) (primes int, log string, err error) {
	var lines strings.Builder
	errs := commtest.Job{Ranks: 4, Nodes: nodes}.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) (err error) {
		switch {
		case world.Rank() == master:
			primes, err = runMaster(ctx, world, split(100_000), &lines)
			return err
		case slices.Contains(crashing, world.Rank()):
			return runWorker(ctx, world, func(task) int { panic("crashing") })
		}
		return runWorker(ctx, world, countPrimes)
	})
	return primes, lines.String(), errs[master]
}

func TestEveryTaskCountsOnceWhoeverDies(t *testing.T) {
	for _, nodes := range []int{1, 2, 4} {
		for _, crashing := range [][]int{nil, {2}, {1, 3}} {
			primes, log, err := farm(t, nodes, crashing...)
			if err != nil || primes != 9592 || strings.Count(log, "has died") != len(crashing) {
				t.Errorf("%d nodes, %v die: %d primes, %v\n%s", nodes, crashing, primes, err, log)
			}
		}
	}
}

func TestLosingEveryWorkerIsAnError(t *testing.T) {
	if _, _, err := farm(t, 2, 1, 2, 3); err == nil || !strings.Contains(err.Error(), "no worker is left") {
		t.Error(err)
	}
}
