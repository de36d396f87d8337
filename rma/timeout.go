package rma

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/backoff"
)

// ended reports whether err is the error of ctx.
func ended(ctx context.Context, err error) bool { return err != nil && errors.Is(err, ctx.Err()) }

// messageError translates the error of a message to or from the target. A server never cancels a message, so
// comm.ErrCut while ctx is still live means that the target has closed the window.
func (t *targetState) messageError(ctx context.Context, err error) error {
	if errors.Is(err, comm.ErrCut) && ctx.Err() == nil {
		return &comm.RankLeftError{Rank: t.rank}
	}
	return windowError(err)
}

// withdrawnError translates the error of a message that may be lost without harm. If the end of ctx caused a
// comm.ErrCut, it returns the error of ctx instead.
func withdrawnError(ctx context.Context, err error) error {
	if errors.Is(err, comm.ErrCut) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// runStep runs one step of an operation. The step must have had no effect if it returns the error of its context.
//
// A caller that gets the error of ctx may assume that the whole operation had no effect, and repeat it. So once an
// update has begun, runStep retries the step after ctx has ended, and returns comm.ErrCut only if the target stalls.
func (w *window) runStep(ctx context.Context, t *targetState, begun bool, step func(context.Context) error) error {
	err := step(ctx)
	if !begun || !ended(ctx, err) {
		return err
	}
	retry := func(extended context.Context) bool {
		err = step(extended)
		return !ended(extended, err)
	}
	advanced := func() bool { return false } // a step either finishes or has no effect
	if backoff.UntilStalled(backoff.StallLimit, retry, advanced, func() bool { return w.group.IsRunning(t.rank) }) {
		return err
	}
	return fmt.Errorf("%w: an update of rank %d stalled for %v after the call was given up (%s), and some or all of it takes effect",
		comm.ErrCut, t.rank, backoff.StallLimit, ctx.Err().Error())
}
