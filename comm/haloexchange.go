package comm

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport"
)

// exchangeCall is the name of Halo.Exchange in errors, and on the rank's status page.
const exchangeCall = "Halo.Exchange"

// mismatchTag marks the empty message that a rank sends in place of a face once it knows of a mismatch.
// So no rank waits in vain, and the next exchange finds no message left over.
const mismatchTag = 0

// noFaces is what such a rank sends and receives.
var noFaces [2]strided.Layout

// faceTag returns the tag of a face with the given lengths. It is never mismatchTag.
func faceTag(lengths []int) int { return 1 + int(digestOf(lengths)%MaxTag) }

// exchanger is one rank's state for the halo exchanges of a grid, which run one after another.
type exchanger struct {
	comm    *Comm
	channel *transport.Channel
	running atomic.Bool

	// Only the goroutine that has set running may use the fields below.
	mismatchErr error // of the running exchange
	fatalErr    error // the error after which no further exchange can run
}

// run is an exchange. MismatchErr is what the caller has found wrong with the field, or nil.
func (x *exchanger) run(ctx context.Context, plan *haloPlan, field []byte, mismatchErr error) error {
	if err := x.comm.checkCaller(); err != nil {
		return err
	}
	if !x.running.CompareAndSwap(false, true) {
		return ErrOverlap
	}
	defer x.running.Store(false)
	if x.fatalErr != nil {
		return fmt.Errorf("an earlier exchange on this grid failed: %w", x.fatalErr)
	}
	x.mismatchErr = mismatchErr
	err := ctx.Err()
	for i := 0; i < len(plan.phases) && err == nil; i++ {
		phase := &plan.phases[i]
		if phase.neighbours[0] != x.comm.Rank() {
			err = x.exchangeFaces(ctx, plan, phase, field)
		} else if x.mismatchErr == nil { // the rank is its own neighbour
			strided.Copy(field, &phase.halos[1], field, &phase.faces[0])
			strided.Copy(field, &phase.halos[0], field, &phase.faces[1])
		}
	}
	if err != nil {
		return x.fail(ctx, err)
	}
	return x.mismatchErr
}

// exchangeFaces runs a phase with other ranks. When it returns, no transfer uses the field any more, even after an error.
func (x *exchanger) exchangeFaces(ctx context.Context, plan *haloPlan, phase *haloPhase, field []byte) error {
	faces, halos, tag := &phase.faces, &phase.halos, phase.tag
	if x.mismatchErr != nil {
		faces, halos, tag = &noFaces, &noFaces, mismatchTag
	}
	array := transport.Buffer{Bytes: field, Elem: int(plan.datatype)}
	statuses, errs, err := x.comm.group.ExchangeSubarrays(ctx, x.channel, array, phase.neighbours, faces, halos, tag)
	for side, rank := range phase.neighbours {
		if rank == ProcNull || err != nil {
			continue
		}
		err = x.checkOutcome(plan, phase, rank, statuses[side].Tag, errs[side])
		if race.Enabled { // the kernel or a neighbour may have made the copies
			faces[side].ForEachRun(field, faces[side].Size(), race.ReadBuffer)
			halos[side].ForEachRun(field, halos[side].Size(), race.WriteBuffer)
		}
	}
	return err
}

// checkOutcome records a mismatch if a neighbour's message is not the face that this rank expects. It returns any other error.
func (x *exchanger) checkOutcome(plan *haloPlan, phase *haloPhase, neighbour, tag int, err error) error {
	if err == nil && tag == phase.tag {
		return nil
	}
	_, truncated := errors.AsType[*TruncatedError](err)
	_, ofOtherSize := errors.AsType[*ElementSizeError](err)
	_, ofOtherType := errors.AsType[*ElementTypeError](err)
	switch {
	case errors.Is(err, ErrCut): // the neighbour has closed its channel in the middle of a face
		x.comm.group.ReportPeerLeft(neighbour)
		return &RankLeftError{Rank: neighbour}
	case err != nil && !truncated && !ofOtherSize && !ofOtherType:
		return err
	case x.mismatchErr != nil: // the first one is kept
	case tag == mismatchTag:
		x.mismatchErr = fmt.Errorf("%w: rank %d, or one that it heard from, found so", ErrMismatch, neighbour)
	case ofOtherSize || ofOtherType:
		x.mismatchErr = fmt.Errorf("%w: %w", ErrMismatch, err)
	default:
		x.mismatchErr = fmt.Errorf("%w: the faces of ranks %d and %d differ: rank %[2]d has the shape %[4]v and the width %d, "+
			"and its neighbours in dimension %d must have that width, and that shape in all other dimensions",
			ErrMismatch, x.comm.Rank(), neighbour, plan.shape, plan.width, phase.dim)
	}
	return nil
}

// fail makes all later exchanges fail, and returns the cause. It closes the channel, so that the ranks that wait for this rank fail too.
func (x *exchanger) fail(ctx context.Context, err error) error {
	x.channel.Close()
	_, left := errors.AsType[*RankLeftError](err)
	shrunk := errors.Is(err, ErrClosed) && x.comm.checkCaller() == nil
	switch failed := x.comm.Failed(); {
	case len(failed) > 0 && (left || shrunk): // that failure is why the neighbour, or this rank, has given up
		err = &RankFailedError{Rank: failed[0]}
	case shrunk:
		err = fmt.Errorf("a call of Shrink has ended the exchanges of this grid: %w", err)
	}
	x.fatalErr = err
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		// A later call must not look as if it had timed out itself, or its caller might retry forever.
		x.fatalErr = errors.New(err.Error())
	}
	return err
}
