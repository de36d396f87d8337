package rma

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// An update that has begun is cut if, after the caller's context has ended, its target neither answers nor runs
// for stallLimit. Whether it runs is asked stallChecks times meanwhile.
const (
	stallTimeout = 2 * time.Second
	stallChecks  = 4
)

// ended reports whether err is the error of ctx.
func ended(ctx context.Context, err error) bool { return err != nil && errors.Is(err, ctx.Err()) }

// messageError explains the error of a message to or from the target. A target gives no message up,
// so one that is cut while ctx is live has met its Close.
func (t *target) messageError(ctx context.Context, err error) error {
	if errors.Is(err, comm.ErrCut) && ctx.Err() == nil {
		return &comm.RankLeftError{Rank: t.rank}
	}
	return windowError(err)
}

// withdrawnError is for a message whose loss has no effect. If ctx has caused its comm.ErrCut, it returns the error of ctx.
func withdrawnError(ctx context.Context, err error) error {
	if errors.Is(err, comm.ErrCut) && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// runStep runs a step of an operation. The step has no effect if it returns the error of its context.
//
// A caller that gets the error of ctx takes the whole operation to have had no effect, and may repeat it.
// So once an update has begun, its steps outlast ctx, and one that stalls gives comm.ErrCut.
func (w *window) runStep(ctx context.Context, t *target, begun bool, step func(context.Context) error) error {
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
		if w.channel.IsRunning(t.rank) {
			stalls = 0
		}
	}
	return fmt.Errorf("%w: an update of rank %d stalled for %v after the call was given up (%s), and some or all of it takes effect",
		comm.ErrCut, t.rank, stallTimeout, ctx.Err().Error())
}
