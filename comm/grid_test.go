package comm_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
)

func (r *rank) grid(dims []int, periodic []bool) *comm.Grid {
	g, err := comm.NewGrid(r.ctx, r.Comm, dims, periodic)
	r.must(err)
	return g
}

// mentions checks that there is an error, and that it has the text.
func (r *rank) mentions(err error, text string) {
	r.check(err != nil && strings.Contains(err.Error(), text), "got %v; want an error with %q", err, text)
}

// oneSetting is for tests that do not depend on the link or the budget.
var oneSetting = []setting{{"shm", comm.DefaultRecvBudget}}

func TestShiftFindsTheRankAtAnyDistance(t *testing.T) {
	t.Parallel()
	runIn(t, oneSetting, 12, func(r *rank) {
		dims, periodic := []int{0, 1, 0}, []bool{false, true, true}
		g := r.grid(dims, periodic)
		same(r, dims, []int{0, 1, 0}, "the argument")
		clear(periodic)
		clear(g.Dims())
		clear(g.Coords())
		row, column := r.Rank()/3, r.Rank()%3
		same(r, g.Dims(), []int{4, 1, 3}, "dims")
		same(r, g.Coords(), []int{row, 0, column}, "coords")
		inRow := func(row int) int {
			if row < 0 || row > 3 {
				return comm.ProcNull
			}
			return 3*row + column
		}
		shifts := func(dim, by, wantSrc, wantDst int) {
			src, dst := g.Shift(dim, by)
			same(r, []int{src, dst}, []int{wantSrc, wantDst}, fmt.Sprintf("Shift(%d, %d)", dim, by))
		}
		for by := -9; by <= 9; by++ {
			shifts(0, by, inRow(row-by), inRow(row+by))
			shifts(1, by, r.Rank(), r.Rank())
			shifts(2, by, 3*row+(column-by+9)%3, 3*row+(column+by+9)%3)
		}
		for _, by := range []int{math.MinInt, math.MaxInt} { // each is 1 more than a multiple of 3
			shifts(0, by, comm.ProcNull, comm.ProcNull)
			shifts(2, by, 3*row+(column+2)%3, 3*row+(column+1)%3)
		}
		shifts(-1, 1, comm.Undefined, comm.Undefined)
		shifts(3, 1, comm.Undefined, comm.Undefined)
		r.works(g.Comm())
		r.must(g.Close())
		r.is(g.Comm().Barrier(r.ctx), comm.ErrClosed)
		r.works(r.Comm)
	})
}

func TestBadGridsFailOnEveryRank(t *testing.T) {
	t.Parallel()
	runIn(t, oneSetting, 6, func(r *rank) {
		for _, bad := range []struct {
			dims     []int
			periodic []bool
			want     string
		}{
			{nil, nil, "at least one dimension"},
			{[]int{-2, -3}, nil, "no dimension may be negative"},
			{[]int{4, 0}, nil, "does not divide the 6 ranks"},
			{[]int{math.MaxInt, math.MaxInt, 6}, nil, "does not divide the 6 ranks"},
			{[]int{1, 3}, nil, "only 3 of the 6 ranks"},
			{[]int{3, 2}, []bool{true}, "periodic has 1 entries"},
		} {
			r.mentions(errorOf(comm.NewGrid(r.ctx, r.Comm, bad.dims, bad.periodic)), bad.want)
			if r.Rank() == 4 {
				r.mentions(errorOf(comm.NewGrid(r.ctx, r.Comm, bad.dims, bad.periodic)), bad.want)
			} else {
				r.is(errorOf(comm.NewGrid(r.ctx, r.Comm, []int{3, 2}, nil)), comm.ErrMismatch)
			}
		}
		// Rank 1 gives these, and the others ask for 3 x 2 ranks.
		newGrid := func(dims []int, periodic []bool) error {
			if r.Rank() != 1 {
				dims, periodic = []int{3, 2}, nil
			}
			return errorOf(comm.NewGrid(r.ctx, r.Comm, dims, periodic))
		}
		r.is(newGrid([]int{2, 3}, nil), comm.ErrMismatch)
		r.is(newGrid([]int{3, 2, 1}, nil), comm.ErrMismatch)
		r.is(newGrid([]int{3, 2}, []bool{false, true}), comm.ErrMismatch)
		r.must(newGrid([]int{0, 0}, []bool{false, false}))
	})
}
