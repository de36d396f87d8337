package main

import (
	"context"
	"math"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// maxDepth is how many steps a rank takes without waiting for its neighbours. In return it relaxes a few of their rows too.
const maxDepth = 6

// simulate returns, on rank 0, the checksum of the plate and the time that the steps took.
func simulate(ctx context.Context, world *comm.Comm, size, steps int) (uint64, time.Duration, error) {
	color := 0
	if world.Rank() >= size { // more ranks than rows
		color = comm.Undefined
	}
	team, err := world.Split(ctx, color, 0)
	if team == nil {
		return 0, 0, err
	}
	defer team.Close()
	grid, err := comm.NewGrid(ctx, team, []int{0, 1}, nil)
	if err != nil {
		return 0, 0, err
	}
	defer grid.Close()

	// The strip has a halo all round, which stays 0 past the edge of the plate. A halo of some depth lasts for as many steps.
	depth := min(maxDepth, size/team.Size())
	first := size * team.Rank() / team.Size()
	rows, width := size*(team.Rank()+1)/team.Size()-first, size+2*depth
	halo, err := comm.NewHalo[float64](grid, []int{rows + 2*depth, width}, depth)
	if err != nil {
		return 0, 0, err
	}
	cells := (rows + 2*depth) * width
	buffer, err := comm.Alloc[float64](team, 2*cells) // unlike make, Alloc gives huge pages
	if err != nil {
		return 0, 0, err
	}
	defer buffer.Close()
	old, next := buffer.Data()[:cells], buffer.Data()[cells:]
	row := func(strip []float64, i int) []float64 { return strip[(i+depth)*width+depth-1:][:size+2] }
	for i := range rows {
		for j := range size {
			row(old, i)[j+1] = initial(first+i, j)
		}
	}

	if err := team.Barrier(ctx); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	for step := range steps {
		if step%depth == 0 {
			if err := halo.Exchange(ctx, old); err != nil {
				return 0, 0, err
			}
		}
		extra := depth - 1 - step%depth // the rows of the halo that the steps until the next exchange need
		for i := max(-extra, -first); i < min(rows+extra, size-first); i++ {
			relax(row(next, i), row(old, i-1), row(old, i), row(old, i+1))
		}
		old, next = next, old
	}
	if err := team.Barrier(ctx); err != nil {
		return 0, 0, err
	}
	elapsed := time.Since(start)

	sum := []uint64{0}
	for i := range rows {
		sum[0] += checksum(row(old, i)[1:size+1], first+i)
	}
	err = comm.Reduce(ctx, team, sum, sum, comm.Sum, 0)
	return sum[0], elapsed, err
}

// relax gives each cell of a row the mean of the four around it.
func relax(next, up, here, down []float64) {
	// With slices of equal length, the compiler drops the bounds checks from the loops.
	n := len(here) - 2
	next, up, down = next[1:][:n], up[1:][:n], down[1:][:n]
	left, right := here[:n], here[2:][:n]
	// The compiler does not unroll loops, so this one takes four cells at a time, and loads each cell of here once.
	a, b := here[0], here[1]
	for j := 0; j < len(right)-3; j += 4 {
		c, d, e, f := right[j], right[j+1], right[j+2], right[j+3]
		next[j] = mean(up[j], down[j], a, c)
		next[j+1] = mean(up[j+1], down[j+1], b, d)
		next[j+2] = mean(up[j+2], down[j+2], c, e)
		next[j+3] = mean(up[j+3], down[j+3], d, f)
		a, b = e, f
	}
	for j := n - n%4; j < n; j++ {
		next[j] = mean(up[j], down[j], left[j], right[j])
	}
}

func mean(up, down, left, right float64) float64 { return 0.25 * ((up + down) + (left + right)) }

func initial(row, column int) float64 { return float64((31*row + 17*column) % 100) }

// checksum sums a row, weighting the bits of each cell by its position. The sum is an integer, so the order of adding does
// not matter.
func checksum(cells []float64, row int) (sum uint64) {
	for column, cell := range cells {
		sum += math.Float64bits(cell) * uint64(2*(row*len(cells)+column)+1)
	}
	return sum
}
