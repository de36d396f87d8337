//go:build system

package faults

import (
	"context"
	"math/rand/v2"

	"github.com/onecopy-hpc/onecopy/comm"
)

// halo exchanges the halos of a periodic grid a few times. Each rank has one row of cells, and the word in a cell follows from
// its column in the whole array, its rank's row of the grid, and the number of the exchange.
func (r *round) halo(ctx context.Context, rng *rand.Rand) error {
	ctx, cancel := r.maybeCancel(ctx, 2*r.c.Size())
	defer cancel()
	base := randomContent(rng)
	cells := 1 + base.length/4
	grid, err := comm.NewGrid(ctx, r.c, []int{0, 0}, []bool{true, true})
	if err != nil {
		return err
	}
	defer grid.Close()
	dims, coords := grid.Dims(), grid.Coords()
	// In a transposed field the long faces have gaps.
	shape, strides, along := []int{3, cells + 2}, []int{cells + 2, 1}, rng.IntN(2)
	if along == 0 {
		shape, strides = []int{cells + 2, 3}, []int{1, 3}
	}
	halo, err := comm.NewHalo[uint64](grid, shape, 1)
	if err != nil {
		return err
	}
	field, rows, columns := make([]uint64, 3*(cells+2)), dims[1-along], dims[along]*cells
	cell := func(i, j int) *uint64 { return &field[i*strides[0]+j*strides[1]] }
	for exchange := range 1 + rng.IntN(4) {
		want := func(i, j int) uint64 {
			row, column := (coords[1-along]+i-1+rows)%rows, (coords[along]*cells+j-1+columns)%columns
			return base.times(exchange + 1).word(row*columns + column)
		}
		for j := 1; j <= cells; j++ {
			*cell(1, j) = want(1, j)
		}
		if err := halo.Exchange(ctx, field); err != nil {
			return err
		}
		wrongCells := 0
		for at := range field {
			if i, j := at%3, at/3; *cell(i, j) != want(i, j) {
				wrongCells++
			}
		}
		r.expect(wrongCells == 0, "%d cells of a field of shape %v are wrong after an exchange", wrongCells, shape)
	}
	return nil
}
