package win_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/win"
)

// blockingCalls are those of package win that wait for other ranks.
var blockingCalls = map[string]func(context.Context, *comm.Comm, *win.Window[int]) error{
	"AllocateShared": func(ctx context.Context, c *comm.Comm, _ *win.Window[int]) error {
		_, err := win.AllocateShared[int](ctx, c, 1)
		return err
	},
	"Load":  func(ctx context.Context, c *comm.Comm, _ *win.Window[int]) error { return tryLoad[int](ctx, c, 1) },
	"Fence": func(ctx context.Context, _ *comm.Comm, w *win.Window[int]) error { return w.Fence(ctx) },
	"Free":  func(ctx context.Context, _ *comm.Comm, w *win.Window[int]) error { return w.Free(ctx) },
}

// withAbsentRank runs two ranks with a window. Rank 0 calls stay, and rank 1 calls leave and returns.
func withAbsentRank(t *testing.T, stay, leave func(context.Context, *comm.Comm, *win.Window[int]) error) (outcome error) {
	allocated := make(chan struct{})
	commtest.Job{Ranks: 2}.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) error {
		w, err := win.AllocateShared[int](ctx, world, 1)
		if err != nil {
			t.Error(err)
			return err
		}
		t.Cleanup(func() { _ = w.Close() })
		if world.Rank() == 1 {
			<-allocated
			return leave(ctx, world, w)
		}
		close(allocated)
		outcome = stay(ctx, world, w)
		return nil
	})
	return outcome
}

func TestCallsEndAlikeUnderEveryContextOnceAPeerHasGone(t *testing.T) {
	isLeft := func(err error) bool { _, ok := errors.AsType[*comm.RankLeftError](err); return ok }
	isDead := func(err error) bool { _, ok := errors.AsType[*comm.RankFailedError](err); return ok }
	departures := map[string]struct {
		leave   func(context.Context, *comm.Comm, *win.Window[int]) error
		matches func(error) bool
	}{
		"finalizes": {func(context.Context, *comm.Comm, *win.Window[int]) error { return nil }, isLeft},
		"closes":    {func(_ context.Context, _ *comm.Comm, w *win.Window[int]) error { return w.Close() }, isLeft},
		"frees":     {func(ctx context.Context, _ *comm.Comm, w *win.Window[int]) error { return w.Free(ctx) }, isLeft},
		"dies":      {func(context.Context, *comm.Comm, *win.Window[int]) error { return errors.New("no luck") }, isDead},
	}
	// Each job is idle until the departure is noticed, so they all run at once.
	var jobs sync.WaitGroup
	defer jobs.Wait()
	for callName, call := range blockingCalls {
		for how, departure := range departures {
			if how == "frees" && callName != "Fence" && callName != "Free" {
				continue // each would rightly wait for the other
			}
			for _, cancellable := range []bool{false, true} {
				jobs.Go(func() {
					err := withAbsentRank(t, func(ctx context.Context, c *comm.Comm, w *win.Window[int]) error {
						if !cancellable {
							ctx = context.Background()
						}
						return call(ctx, c, w)
					}, departure.leave)
					if callName == "Free" && err != nil || callName != "Free" && !departure.matches(err) {
						t.Errorf("%s (cancellable: %v) beside a rank that %s gave %v", callName, cancellable, how, err)
					}
				})
			}
		}
	}
}

func TestCallsEndWithTheContextsErrorWhateverItsCause(t *testing.T) {
	for callName, call := range blockingCalls {
		for _, timeout := range []time.Duration{0, 5 * time.Millisecond} {
			returned := make(chan struct{})
			err := withAbsentRank(t, func(ctx context.Context, c *comm.Comm, w *win.Window[int]) error {
				defer close(returned)
				ctx, cancel := context.WithTimeoutCause(ctx, timeout, errors.New("a cause"))
				defer cancel()
				return call(ctx, c, w)
			}, func(context.Context, *comm.Comm, *win.Window[int]) error { <-returned; return nil })
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s with a timeout of %v gave %v", callName, timeout, err)
			}
		}
	}
}
