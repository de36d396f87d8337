package main

import (
	"context"
	"math"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/win"
)

// strip holds two generations of a rank's rows: each step reads one generation and writes the other. Each row has an extra
// cell at either end, which stays 0 like the rest of the plate's boundary.
type strip struct {
	cells []float64
	width int
}

func (s strip) rows() int { return len(s.cells) / s.width / 2 }

func (s strip) row(step, i int) []float64 { return s.cells[(step%2*s.rows()+i)*s.width:][:s.width] }

// neighbour is the rank that has the rows above or below ours. If that rank is on this node, we read its strip in shared
// memory. Otherwise we receive a copy of its edge row in halo.
type neighbour struct {
	rank  int
	strip strip
	edge  int // the index in strip of the row next to ours
	halo  []float64
}

func (n *neighbour) row(step int) []float64 {
	if n.halo != nil {
		return n.halo
	}
	return n.strip.row(step, n.edge)
}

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
	node, err := team.SplitShared(ctx)
	if err != nil {
		return 0, 0, err
	}
	defer node.Close()

	first, end, width := size*team.Rank()/team.Size(), size*(team.Rank()+1)/team.Size(), size+2
	window, err := win.AllocateShared[float64](ctx, node, 2*(end-first)*width, win.Noncontiguous())
	if err != nil {
		return 0, 0, err
	}
	defer window.Close()
	mine := strip{window.Local(), width}
	for i := range mine.rows() {
		for j := range size {
			mine.row(0, i)[j+1] = initial(first+i, j)
		}
	}

	above, below := neighbour{rank: team.Rank() - 1}, neighbour{rank: team.Rank() + 1}
	for _, n := range []*neighbour{&above, &below} {
		if n.rank < 0 || n.rank == team.Size() {
			n.rank = comm.ProcNull // beyond the edge of the plate, so the halo stays 0
		}
		local, onNode := team.Translate(n.rank, node)
		if onNode {
			n.strip.cells, err = window.Query(local)
		} else {
			n.halo = make([]float64, width)
		}
		if err != nil {
			return 0, 0, err
		}
		n.strip.width = width
	}
	above.edge = above.strip.rows() - 1

	if err := team.Barrier(ctx); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	for step := range steps {
		if err := advance(ctx, team, mine, &above, &below, step); err != nil {
			return 0, 0, err
		}
	}
	if err := team.Barrier(ctx); err != nil {
		return 0, 0, err
	}
	elapsed := time.Since(start)

	sum := []uint64{0}
	for i := range mine.rows() {
		sum[0] += checksum(mine.row(steps, i)[1:size+1], first+i)
	}
	err = comm.Reduce(ctx, team, sum, sum, comm.Sum, 0)
	return sum[0], elapsed, err
}

// advance exchanges halos and then takes one Jacobi step. A neighbour on this node gets an empty message instead of a row.
// The message says that our current generation is ready to read, and that we have finished reading the neighbour's previous
// one.
func advance(ctx context.Context, team *comm.Comm, mine strip, above, below *neighbour, step int) error {
	last := mine.rows() - 1
	err := comm.WaitAll(ctx, []comm.Request{
		comm.Irecv(team, above.halo, above.rank, 0),
		comm.Irecv(team, below.halo, below.rank, 0),
		comm.Isend(team, mine.row(step, 0)[:len(above.halo)], above.rank, 0),
		comm.Isend(team, mine.row(step, last)[:len(below.halo)], below.rank, 0),
	})
	if err != nil {
		return err
	}
	up, here := above.row(step), mine.row(step, 0)
	for i := range last {
		down := mine.row(step, i+1)
		relax(mine.row(step+1, i), up, here, down)
		up, here = here, down
	}
	relax(mine.row(step+1, last), up, here, below.row(step))
	return nil
}

// relax gives each cell of a row the mean of the four around it.
func relax(next, up, here, down []float64) {
	// With slices of equal length, the compiler drops the bounds checks from the loop.
	n := len(here) - 2
	next, up, down = next[1:][:n], up[1:][:n], down[1:][:n]
	left, middle := here[0], here[1]
	for j, right := range here[2:][:n] {
		next[j] = 0.25 * ((up[j] + down[j]) + (left + right))
		left, middle = middle, right
	}
}

func initial(row, column int) float64 { return float64((31*row + 17*column) % 100) }

// checksum sums a row, weighting the bits of each cell by its position. The sum is an integer, so the order of adding does
// not matter.
func checksum(cells []float64, row int) (sum uint64) {
	for column, cell := range cells {
		sum += math.Float64bits(cell) * uint64(2*(row*len(cells)+column)+1)
	}
	return sum
}
