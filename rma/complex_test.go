package rma_test

import (
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

func TestComplexNumbersHaveOnlyTheOperatorsThatNeedNoOrder(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		checkOperators(r, map[comm.Op]complex64{comm.Sum: 9, comm.Prod: 18, comm.Replace: 3, comm.NoOp: 6})
	})
}

// All ranks add to the same elements at once. Every sum is a multiple of the step, unless an update is seen half done.
func TestComplexAccumulatesAreAtomic(t *testing.T) {
	const rounds, length, step = 30, 20, 1 - 2i
	inEverySetting(t, func(r *rank) {
		w, done := open[complex128](r, length)
		defer done()
		must(w.Fence(r.ctx))
		for range rounds {
			must(rma.Accumulate(r.ctx, w, slices.Repeat([]complex128{step}, length), 0, 0, comm.Sum))
			old := got(rma.FetchAndOp(r.ctx, w, step, 0, 0, comm.Sum))
			same(imag(old), -2*real(old))
		}
		must(w.Fence(r.ctx))
		same(got(rma.FetchAndOp(r.ctx, w, 0, 0, 0, comm.NoOp)), 2*rounds*ranks*step)
		same(got(rma.FetchAndOp(r.ctx, w, 0, 0, length-1, comm.NoOp)), rounds*ranks*step)
		must(w.Free(r.ctx))
	})
}
