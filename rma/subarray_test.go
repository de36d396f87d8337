package rma_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/internal/strided/stridedtest"
	"github.com/onecopy-hpc/onecopy/rma"
)

// randomBlock returns a subarray of a size, the length of its array, and the indices of its elements.
// One in four is the zero Subarray.
func randomBlock(random *rand.Rand, size []int) (part comm.Subarray, length int, indices []int) {
	if random.IntN(4) == 0 {
		length = stridedtest.Product(size)
		return comm.Subarray{}, length, sequence[int](length, 0)
	}
	block := stridedtest.Around(random, size)
	return comm.Subarray(block), stridedtest.Product(block.Shape), stridedtest.Indices(block)
}

func TestSubarraysAgreeWithANaiveLoop(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		const offset = 3
		w, done := open[int64](r, 40_000)
		defer done()
		random := rand.New(rand.NewPCG(uint64(len(r.setting.name)), 0)) // the same on all ranks
		sizes := [][]int{{0, 2}, {1}, {4, 1}, {3, 2, 2}, {2, 2, 2, 2, 2, 3}, {50, 7}, {10, 41, 81}}
		for round, size := range slices.Concat(sizes, sizes, sizes[:6], sizes[:6]) {
			originPart, length, originIndices := randomBlock(random, size)
			size = slices.Clone(size)
			slices.Reverse(size[:random.IntN(len(size)+1)])
			targetPart, targetLength, targetIndices := randomBlock(random, size)
			by := round % ranks

			src, back := sequence[int64](length, 1), make([]int64, length)
			local := w.Local()[:offset+targetLength+1]
			wantLocal, wantBack := make([]int64, len(local)), make([]int64, length)
			for i, index := range originIndices {
				wantLocal[offset+targetIndices[i]], wantBack[index] = src[index], src[index]
			}
			clear(local)
			must(w.Fence(r.ctx), w.PutSubarray(r.ctx, src, originPart, r.next(by), offset, targetPart))
			clear(src)
			must(w.Fence(r.ctx), w.GetSubarray(r.ctx, back, originPart, r.next(by), offset, targetPart), w.Fence(r.ctx))
			sameElements(local, wantLocal)
			sameElements(back, wantBack)
		}
	})
}

func TestASubarrayMayOverlapItsSource(t *testing.T) {
	settings[0].run(t, func(r *rank) {
		w, done := open[int](r, 60*60)
		defer done()
		from := comm.Subarray{Shape: []int{60, 60}, Start: []int{0, 0}, Size: []int{58, 58}}
		to := comm.Subarray{Shape: []int{60, 60}, Start: []int{2, 1}, Size: []int{58, 58}}
		copy(w.Local(), sequence[int](60*60, 0))
		want, sources := slices.Clone(w.Local()), stridedtest.Indices(strided.Subarray(from))
		for i, index := range stridedtest.Indices(strided.Subarray(to)) {
			want[index] = sources[i]
		}
		must(w.Fence(r.ctx), w.PutSubarray(r.ctx, w.Local(), from, r.Rank(), 0, to))
		sameElements(w.Local(), want)
	})
}

func TestBadSubarraysAreErrorsAtTheCaller(t *testing.T) {
	settings[2].run(t, func(r *rank) {
		w, done := open[int64](r, 12)
		defer done()
		column := comm.Subarray{Shape: []int{3, 4}, Start: []int{0, 1}, Size: []int{3, 1}}
		outside := comm.Subarray{Shape: []int{3, 4}, Start: []int{0, 4}, Size: []int{3, 1}}
		var whole comm.Subarray
		three := []int64{1, 2, 3}
		fails[*rma.EpochError](w.PutSubarray(r.ctx, three, whole, 0, 0, column))
		must(w.Fence(r.ctx), w.PutSubarray(r.ctx, three, whole, comm.ProcNull, 0, column))
		for target := range ranks {
			for _, c := range []struct {
				data           []int64
				origin, target comm.Subarray
				offset         int
				want           string
			}{
				{three, column, column, 0, "the origin's subarray: an array of Shape [3 4] has 12 elements, but the slice has 3"},
				{three, whole, outside, 0, "the target's subarray: in dimension 1"},
				{three[:2], whole, column, 0, "the origin's block has 2 elements, and the target's has 3"},
				{three, whole, column, 1, "12 elements at offset 1 are out of range"},
				{three, whole, column, -1, "offset -1"},
				{make([]int64, 12), column, whole, 10, "3 elements at offset 10 are out of range"},
			} {
				for _, err := range []error{
					w.PutSubarray(r.ctx, c.data, c.origin, target, c.offset, c.target),
					w.GetSubarray(r.ctx, c.data, c.origin, target, c.offset, c.target),
				} {
					if err == nil || !strings.Contains(err.Error(), c.want) {
						t.Errorf("got %v; want %q", err, c.want)
					}
				}
			}
		}
		must(w.Fence(r.ctx))
		same(w.Local(), make([]int64, 12))
	})
}

func TestASubarrayUpdateUnderAnEndedContextHasNoEffect(t *testing.T) {
	settings[1].run(t, func(r *rank) {
		w, done := open[int64](r, 4)
		defer done()
		column := comm.Subarray{Shape: []int{2, 2}, Start: []int{0, 1}, Size: []int{2, 1}}
		data := []int64{1, 2}
		must(w.Fence(r.ctx))
		is(w.PutSubarray(r.cancelled(), data, comm.Subarray{}, r.next(1), 0, column), context.Canceled)
		is(w.GetSubarray(r.cancelled(), data, comm.Subarray{}, r.next(1), 0, column), context.Canceled)
		must(w.Fence(r.ctx))
		same([][]int64{w.Local(), data}, [][]int64{{0, 0, 0, 0}, {1, 2}})
	})
}

// Under the race detector, this also shows that a subarray does not count as an access to its gaps.
func TestRanksPutTheirColumnsIntoOneMatrixAtOnce(t *testing.T) {
	inEverySetting(t, func(r *rank) {
		w, done := open[int](r, 2*ranks)
		defer done()
		column := comm.Subarray{Shape: []int{2, ranks}, Start: []int{0, r.Rank()}, Size: []int{2, 1}}
		must(w.Fence(r.ctx), w.PutSubarray(r.ctx, []int{r.Rank(), ranks + r.Rank()}, comm.Subarray{}, 1, 0, column), w.Fence(r.ctx))
		if r.Rank() == 1 {
			same(w.Local(), sequence[int](2*ranks, 0))
		}
	})
}
