package rma

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// stallLimit is how long each step of an update that has begun may take once the caller's context has ended.
const stallLimit = 2 * time.Second

// ended reports whether err is the error of ctx.
func ended(ctx context.Context, err error) bool { return err != nil && errors.Is(err, ctx.Err()) }

// messageError explains the error of a message to or from the target. A target gives no message up,
// so one that is cut while ctx is live has met its Close.
func (t *target) messageError(ctx context.Context, err error) error {
	if errors.Is(err, comm.ErrCut) && ctx.Err() == nil {
		return &comm.RankLeftError{Rank: t.rank}
	}
	return ownError(err)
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
func (t *target) runStep(ctx context.Context, begun bool, step func(context.Context) error) error {
	err := step(ctx)
	if !begun || !ended(ctx, err) {
		return err
	}
	extended, cancel := context.WithTimeout(context.WithoutCancel(ctx), stallLimit)
	defer cancel()
	err = step(extended)
	if !ended(extended, err) {
		return err
	}
	return fmt.Errorf("%w: an update of rank %d stalled for %v after the call was given up (%s), and some or all of it takes effect",
		comm.ErrCut, t.rank, stallLimit, ctx.Err().Error())
}
