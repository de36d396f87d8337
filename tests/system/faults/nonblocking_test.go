//go:build system

package faults

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/comm"
)

// nonblockingCollectives opens one of each, with a blocking one behind them. Ctx may end at random.
func (r *round) nonblockingCollectives(ctx context.Context, base content, root int) error {
	me, n := r.c.Rank(), r.c.Size()
	shared, sum := base.times(me+1).words(), base.times(me+1).words()
	requests := []comm.Request{comm.Ibcast(r.c, shared, root), r.c.Ibarrier(), comm.Iallreduce(r.c, sum, sum, comm.Sum)}
	if err := r.c.Barrier(ctx); err != nil {
		return err // the next Shrink waits for the requests
	}
	var errs []error
	for left := len(requests); left > 0; {
		finished, err := comm.WaitSome(context.WithoutCancel(ctx), requests)
		errs = append(errs, err)
		left -= len(finished)
	}
	err := errors.Join(errs...)
	r.expect(err == nil || errors.Is(err, comm.ErrMismatch), "a collective failed before a barrier that succeeded: %v", err)
	if err == nil {
		r.expectContent("Ibcast", shared, base.times(root+1))
		r.expectContent("Iallreduce", sum, base.times(n*(n+1)/2))
	}
	return err
}
