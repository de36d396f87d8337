package rma

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// An update that has begun fails with comm.ErrCut if, after the caller's context has ended, its target neither answers
// nor runs for stallTimeout. During that time runStep asks stallChecks times whether the target is running.
const (
	stallTimeout = 2 * time.Second
	stallChecks  = 4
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
	for stalls := 0; stalls < stallChecks; {
		extended, cancel := context.WithTimeout(context.WithoutCancel(ctx), stallTimeout/stallChecks)
		err = step(extended)
		stalled := ended(extended, err)
		cancel()
		if !stalled {
			return err
		}
		stalls++
		if w.group.IsRunning(t.rank) {
			stalls = 0
		}
	}
	return fmt.Errorf("%w: an update of rank %d stalled for %v after the call was given up (%s), and some or all of it takes effect",
		comm.ErrCut, t.rank, stallTimeout, ctx.Err().Error())
}
