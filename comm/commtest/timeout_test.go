package commtest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// wantReport runs a job that hangs, and returns the test's failure once that has all of want.
// On a slow machine the ranks may not have hung by the timeout, which is then doubled.
func wantReport(t *testing.T, job commtest.Job, fn func(context.Context, *comm.Comm) error, want ...string) string {
	t.Helper()
	test := &recorder{TB: t}
	for job.Timeout = 200 * time.Millisecond; job.Timeout < 20*time.Second; job.Timeout *= 2 {
		job.Run(test, fn)
		missing := 0
		for _, text := range want {
			if !strings.Contains(test.failure, text) {
				missing++
			}
		}
		if missing == 0 {
			return test.failure
		}
	}
	t.Errorf("the test failed with\n%s\nwant all of %q", test.failure, want)
	return ""
}

func receiveFromNext(ctx context.Context, world *comm.Comm) error {
	_, err := comm.Recv(ctx, world, []int{0}, (world.Rank()+1)%world.Size(), 7)
	return err
}

func TestATimeoutSaysWhoWaitsForWhom(t *testing.T) {
	t.Parallel()
	commtest.SetCloseDelay(t, 100*time.Millisecond)
	var running sync.WaitGroup // the jobs only wait, and each must see only its own ranks
	defer running.Wait()
	for name, c := range map[string]struct {
		fn   func(context.Context, *comm.Comm) error
		want []string
	}{
		"an odd one": {func(ctx context.Context, world *comm.Comm) error {
			if world.Rank() == 1 {
				return receiveFromNext(ctx, world)
			}
			return world.Barrier(ctx)
		}, []string{"ranks 0,2  in Barrier", "ranks 0-2 wait for each other", "Rank 1 is the odd one out: in Recv from rank 2, tag 7"}},
		"probes under a derived context": {func(ctx context.Context, world *comm.Comm) error {
			ctx, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			_, err := world.ProbeAny(ctx, (world.Rank()+1)%3, comm.AnyTag)
			return err
		}, []string{"rank 0 is in ProbeAny from rank 1, any tag", "Each receives before it sends"}},
		"different subsets": {func(ctx context.Context, world *comm.Comm) error {
			_, err := world.Subset(ctx, []int{world.Rank(), (world.Rank() + 1) % 3})
			return err
		}, []string{"rank 2 is in Subset with rank 0", "must list the same ranks"}},
		"a rank outside the library and one that failed": {func(ctx context.Context, world *comm.Comm) error {
			switch world.Rank() {
			case 0:
				return receiveFromNext(ctx, world)
			case 1:
				<-ctx.Done()
				return fmt.Errorf("reading: %w", context.Cause(ctx))
			}
			return errors.New("bad input")
		}, []string{"rank 2: bad input", "Rank 2 has ended", "Rank 1 is computing, or blocked outside onecopy, and that holds up rank 0"}},
		"a deadlock after the timeout": {func(ctx context.Context, world *comm.Comm) error {
			<-ctx.Done()
			return receiveFromNext(context.WithoutCancel(ctx), world)
		}, []string{"ranks 0-2  computing"}},
		"another context": {func(ctx context.Context, world *comm.Comm) error {
			return receiveFromNext(context.WithoutCancel(ctx), world)
		}, []string{"ranks 0-2 wait for each other"}},
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				failure := wantReport(t, commtest.Job{Ranks: 3, Nodes: 2}, c.fn, c.want...)
				if strings.Count(failure, "has not finished") != 1 || strings.Contains(failure, "context") {
					t.Errorf("want the report once, in place of the context's error; got\n%s", failure)
				}
			})
		})
	}
}

func TestTheCallersContextEndsAJobWithItsOwnError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	errs := commtest.Job{Ranks: 1}.Errors(ctx, func(ctx context.Context, world *comm.Comm) error {
		if deadline, has := ctx.Deadline(); !has || time.Until(deadline) > commtest.DefaultTimeout {
			t.Errorf("the deadline is %v", deadline)
		}
		cancel()
		return receiveFromNext(ctx, world)
	})
	if !errors.Is(errs[0], context.Canceled) {
		t.Errorf("the rank ended with %v", errs[0])
	}
}
