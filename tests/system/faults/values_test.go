//go:build system

package faults

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/onecopy-hpc/onecopy/comm"
)

// parcel is a value that holds some content.
type parcel map[string]any

func (c content) parcel() parcel { return parcel{"words": c.words()} }

func (r *round) expectParcel(what string, got parcel, want content) {
	words, _ := got["words"].([]uint64)
	r.expectContent(what, words, want)
}

// passValue has one rank send a value to another. It uses a new communicator, as collect does.
func (r *round) passValue(ctx context.Context, rng *rand.Rand) error {
	message, pair := randomContent(rng), rng.Perm(r.c.Size())
	c, err := r.c.Dup(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	switch {
	case len(pair) < 2:
	case c.Rank() == pair[0]:
		return r.retry(ctx, func(ctx context.Context) error { return comm.SendValue(ctx, c, message.parcel(), pair[1], 0) })
	case c.Rank() == pair[1]:
		return r.retry(ctx, func(ctx context.Context) error {
			got, _, err := comm.RecvValue[parcel](ctx, c, pair[0], 0)
			r.expectNoValueError(err)
			if err == nil {
				r.expectParcel("a value", got, message)
				r.report.Messages++
			}
			return err
		})
	}
	return nil
}

func (r *round) valueCollective(ctx context.Context, rng *rand.Rand) (err error) {
	ctx, cancel := r.maybeCancel(ctx, 2*r.c.Size())
	defer cancel()
	base, root := randomContent(rng), rng.IntN(r.c.Size())
	own := base.times(r.c.Rank() + 1).parcel()
	var all []parcel
	switch rng.IntN(3) {
	case 0:
		own, err = comm.BcastValue(ctx, r.c, own, root)
		if err == nil {
			r.expectParcel("BcastValue", own, base.times(root+1))
		}
	case 1:
		all, err = comm.GatherValues(ctx, r.c, own, root)
	case 2:
		all, err = comm.AllgatherValues(ctx, r.c, own)
	}
	r.expectNoValueError(err)
	for rank, got := range all {
		r.expectParcel("a gathered value", got, base.times(rank+1))
	}
	return err
}

// expectNoValueError checks that no fault has passed for a damaged message, or for one of another type.
func (r *round) expectNoValueError(err error) {
	_, damaged := errors.AsType[*comm.ValueError](err)
	_, otherType := errors.AsType[*comm.ValueTypeError](err)
	r.expect(!damaged && !otherType, "a value did not arrive whole: %v", err)
}
