package comm_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/race"
)

// division is a global array that is cut into a block for each rank of a grid. Each cell holds its index in the array.
type division struct {
	cuts     [][]int // by dimension, where each rank's block starts, and then the array's length
	periodic []bool
	width    int
}

// randomDivision gives the ranks blocks of unequal size.
func randomDivision(rng *rand.Rand, dims []int, periodic []bool) division {
	d := division{periodic: periodic, width: rng.IntN(1 + 6/len(dims))}
	for _, ranks := range dims {
		cuts := []int{0}
		for i := range ranks {
			cuts = append(cuts, cuts[i]+max(d.width, 1)+rng.IntN(12/len(dims)))
		}
		d.cuts = append(d.cuts, cuts)
	}
	return d
}

// evenDivision gives every rank an interior of the same lengths.
func evenDivision(g *comm.Grid, periodic []bool, width int, lengths ...int) division {
	d := division{periodic: periodic, width: width, cuts: make([][]int, len(lengths))}
	for dim, ranks := range g.Dims() {
		for i := range ranks + 1 {
			d.cuts[dim] = append(d.cuts[dim], i*lengths[dim])
		}
	}
	return d
}

// block is a rank's part of a division, with the field before and after an exchange.
type block struct {
	*comm.Halo[int64]
	before, after []int64
}

// blockOf works out each cell from its place in the global array. Before an exchange, the halo has a value that no other rank has.
func (r *rank) blockOf(g *comm.Grid, d division) (b block) {
	coords, shape, cells := g.Coords(), make([]int, len(d.cuts)), 1
	for dim, cuts := range d.cuts {
		shape[dim] = cuts[coords[dim]+1] - cuts[coords[dim]] + 2*d.width
		cells *= shape[dim]
	}
	b.before = slices.Repeat([]int64{int64(-1 - r.Rank())}, cells)
	b.after = slices.Clone(b.before)
	for cell := range cells {
		rest, index, stride, own, inArray := cell, 0, 1, true, true
		for dim, cuts := range slices.Backward(d.cuts) {
			at, length := cuts[coords[dim]]+rest%shape[dim]-d.width, cuts[len(cuts)-1]
			own = own && at >= cuts[coords[dim]] && at < cuts[coords[dim]+1]
			inArray = inArray && (d.periodic[dim] || at >= 0 && at < length)
			index += (at + length) % length * stride
			rest, stride = rest/shape[dim], stride*length
		}
		if own {
			b.before[cell] = int64(index)
		}
		if inArray {
			b.after[cell] = int64(index)
		}
	}
	b.Halo = haloOf[int64](r, g, shape, d.width)
	return b
}

func haloOf[T any](r *rank, g *comm.Grid, shape []int, width int) *comm.Halo[T] {
	h, err := comm.NewHalo[T](g, shape, width)
	r.must(err)
	return h
}

func (r *rank) exchanges(b block, what ...any) {
	field := slices.Clone(b.before)
	r.must(b.Exchange(r.ctx, field))
	same(r, field, b.after, what...)
}

// ring returns a periodic grid of one dimension, and a block on it.
func (r *rank) ring() (*comm.Grid, block) {
	g := r.grid([]int{0}, []bool{true})
	return g, r.blockOf(g, evenDivision(g, []bool{true}, 1, 2))
}

func TestHalosMatchTheGlobalArray(t *testing.T) {
	conform(t, 6, func(r *rank) {
		seed := uint64(r.budget) + uint64(r.links[1]) + uint64(len(r.links))<<32 // each setting gets other cases
		rng := rand.New(rand.NewPCG(seed, 0))
		for trial := range 5 {
			dims := slices.Repeat([]int{1}, 1+trial)
			dims[rng.IntN(len(dims))] *= 2
			dims[rng.IntN(len(dims))] *= 3
			periodic := make([]bool, len(dims))
			for dim := range periodic {
				periodic[dim] = rng.IntN(2) == 0
			}
			g := r.grid(dims, periodic)
			// The program's wildcard receive must get none of the faces.
			got := []int64{0}
			wildcard := comm.Irecv(g.Comm(), got, comm.AnySource, comm.AnyTag)
			for range 2 {
				d := randomDivision(rng, dims, periodic)
				r.exchanges(r.blockOf(g, d), fmt.Sprintf("the block of %+v", d))
			}
			r.must(comm.Send(r.ctx, g.Comm(), []int64{77}, r.next(), 0))
			r.check(r.got(wildcard.Wait(r.ctx)).Source == r.previous() && got[0] == 77, "the program's receive got %v", got)
			r.must(g.Comm().Finalize(r.ctx))
		}
	})
}

func TestLongFaces(t *testing.T) {
	conform(t, 2, func(r *rank) {
		periodic := []bool{true, true}
		for _, c := range []struct{ dims, lengths []int }{
			{[]int{2, 1}, []int{1, long}}, // contiguous faces
			{[]int{1, 2}, []int{long, 1}}, // faces with gaps
		} {
			g := r.grid(c.dims, periodic)
			r.exchanges(r.blockOf(g, evenDivision(g, periodic, 1, c.lengths...)), "the block of ", c)
		}
	})
}

func TestBadHalosAreRefused(t *testing.T) {
	t.Parallel()
	runIn(t, oneSetting, 1, func(r *rank) {
		g := r.grid([]int{0, 0}, []bool{true, false})
		refusal := func(width int, shape ...int) error { return errorOf(comm.NewHalo[int64](g, shape, width)) }
		r.mentions(refusal(1, 3), "has 1 dimensions, and the grid has 2")
		r.mentions(refusal(-1, 3, 3), "the width is -1")
		r.mentions(refusal(2, 6, 5), "too thin in dimension 1")
		r.mentions(refusal(0, -1, 5), "too thin in dimension 0")
		r.mentions(refusal(math.MaxInt, 3, 3), "too thin in dimension 0")
		r.mentions(refusal(1, 1<<32, 1<<32), "more bytes than an int can count")
		_ = as[*comm.TypeError](r, errorOf(comm.NewHalo[string](g, []int{3, 3}, 1)))

		h := haloOf[int64](r, g, []int{3, 3}, 1)
		r.mentions(h.Exchange(r.ctx, nil), "the field has 0 elements on rank 0, and its shape [3 3] has 9")
		r.must(g.Close())
		r.is(h.Exchange(r.ctx, make([]int64, 9)), comm.ErrClosed)
	})
}

func TestMismatchedHalosLeaveTheGridUsable(t *testing.T) {
	conform(t, 4, func(r *rank) {
		periodic := []bool{true, false, false}
		g := r.grid([]int{2, 1, 2}, periodic)
		good := r.blockOf(g, evenDivision(g, periodic, 1, 4, 6, 4))
		withShape := func(width int, shape ...int) error {
			return haloOf[int64](r, g, shape, width).Exchange(r.ctx, make([]int64, shape[0]*shape[1]*shape[2]))
		}
		for _, odd := range []struct {
			exchange func() error
			want     string
		}{
			{func() error { return withShape(1, 8, 6, 6) }, "the faces of ranks 0 and 1 differ"}, // as many cells, in another shape
			{func() error { return withShape(2, 8, 10, 8) }, "rank 0 has the shape [8 10 8] and the width 2"},
			{func() error { return withShape(1, 3, long/3, 3) }, "neighbours in dimension 2"},
			{func() error { return good.Exchange(r.ctx, good.before[1:]) }, "the field has 287 elements"},
			{func() error { return haloOf[float64](r, g, []int{6, 8, 6}, 1).Exchange(r.ctx, make([]float64, 288)) }, "float64"},
		} {
			var err error
			if r.Rank() == 0 {
				err = odd.exchange()
				r.mentions(err, odd.want)
			} else {
				err = good.Exchange(r.ctx, slices.Clone(good.before))
			}
			r.is(err, comm.ErrMismatch) // rank 3 has rank 0 at a corner
			r.exchanges(good, "the block after ", err)
		}
	})
}

func TestAnEndedContextEndsTheExchangesOfAGrid(t *testing.T) {
	conform(t, 2, func(r *rank) {
		g, b := r.ring()
		if r.Rank() == 0 {
			ctx, cancel := context.WithCancel(r.ctx)
			r.inGoroutines(2, func(i int) {
				if i == 0 {
					r.is(b.Exchange(ctx, b.before), context.Canceled)
					return
				}
				defer cancel()
				r.until("an exchange runs", g.IsExchanging)
				r.is(b.Exchange(r.ctx, slices.Clone(b.after)), comm.ErrOverlap)
			})
			err := b.Exchange(r.ctx, b.before)
			r.mentions(err, "an earlier exchange on this grid failed: context canceled")
			r.check(!errors.Is(err, context.Canceled), "a later call looks cancelled")
		}
		r.meet("cancelled")
		if r.Rank() == 1 {
			// Rank 0 may have sent the faces for one exchange.
			_ = as[*comm.RankLeftError](r, errors.Join(b.Exchange(r.ctx, b.before), b.Exchange(r.ctx, b.before)))
		}
		r.works(g.Comm())
		_, b = r.ring()
		r.exchanges(b, "the block on a new grid")
	})
}

func TestADeathEndsTheExchangesOfAllRanks(t *testing.T) {
	conform(t, 5, func(r *rank) {
		g, b := r.ring()
		r.exchanges(b, "the first block")
		r.meet("exchanged")
		switch r.Rank() {
		case 0:
			r.die()
		case 1: // goes straight to Shrink, where it must not hold up rank 2
			r.awaitFailed(0)
		default:
			r.awaitFailed(0)
			var err error
			for err == nil {
				err = b.Exchange(r.ctx, b.before)
			}
			r.blames(err, 0)
		}
		r.Comm = r.made(g.Comm().Shrink(r.ctx))
		r.blames(b.Exchange(r.ctx, b.before), 0)
		_, b = r.ring()
		r.exchanges(b, "the block of a survivor")
	})
}

func TestShrinkEndsTheExchangesBeforeItWaitsForOpenCollectives(t *testing.T) {
	conform(t, 2, func(r *rank) {
		g, b := r.ring()
		if r.Rank() == 1 {
			_ = as[*comm.RankLeftError](r, b.Exchange(r.ctx, b.before))
		}
		g.Comm().Ibarrier()
		r.works(r.made(g.Comm().Shrink(r.ctx)))
	})
}

// This test is not parallel, because it counts the allocations of the whole process.
func TestAnExchangeAllocatesNothing(t *testing.T) {
	const runs = 2000 // many more than the allocations with which the library reads its cgroup in the background
	for _, links := range []string{"shm", "tcp"} {
		setting{links, 1 << 20}.run(t, 2, func(r *rank) {
			periodic := []bool{true, true, true}
			g := r.grid([]int{1, 2, 1}, periodic)
			b := r.blockOf(g, evenDivision(g, periodic, 1, 4, 4, 4))
			exchange := func() {
				if err := b.Exchange(r.ctx, b.before); err != nil {
					panic(err)
				}
			}
			if r.Rank() == 1 {
				for range runs + 1 {
					exchange()
				}
			} else if allocations := testing.AllocsPerRun(runs, exchange); allocations > 0 && !race.Enabled {
				t.Errorf("%s: an exchange makes %v allocations", links, allocations)
			}
		})
	}
}
