package main

import (
	"math"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
)

// withHalo returns the set-up of a halo exchange. A rank's block is the largest square or cube that the row's size holds.
// The size also chooses the width, which is 1 or 2.
func withHalo(dimensions int, periodic bool) func(*bench) {
	return func(b *bench) {
		grid := got(comm.NewGrid(b.ctx, b.world, make([]int, dimensions), slices.Repeat([]bool{periodic}, dimensions)))
		b.atTearDown(func() { must(grid.Close()) })
		cells := b.bytes / 8
		side := math.Floor(math.Pow(float64(cells)+0.5, 1/float64(dimensions))) // the half keeps rounding from losing an exact root
		b.halo = got(comm.NewHalo[float64](grid, slices.Repeat([]int{int(side)}, dimensions), 1+cells%2))
		b.field = floats(b.in)[:int(math.Pow(side, float64(dimensions)))]
	}
}

func (b *bench) exchangeHalo() { must(b.halo.Exchange(b.ctx, b.field)) }
