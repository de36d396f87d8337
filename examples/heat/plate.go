package main

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/win"
)

// strip holds two generations of a rank's rows: each step reads one generation and writes the other. Each row has an extra
// cell at either end, which stays 0 like the rest of the plate's boundary.
type strip [2][][]float64

func newStrip(cells []float64, width int) strip {
	rows := slices.Collect(slices.Chunk(cells, width))
	return strip{rows[:len(rows)/2], rows[len(rows)/2:]}
}

func (s strip) generation(step int) [][]float64 { return s[step%2] }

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
	return n.strip.generation(step)[n.edge]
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
	mine := newStrip(window.Local(), width)
	for i, row := range mine.generation(0) {
		for j := range size {
			row[j+1] = initial(first+i, j)
		}
	}

	above, below := neighbour{rank: team.Rank() - 1}, neighbour{rank: team.Rank() + 1}
	for _, n := range []*neighbour{&above, &below} {
		if n.rank < 0 || n.rank == team.Size() {
			n.rank = comm.ProcNull // beyond the edge of the plate, so the halo stays 0
		}
		local, onNode := team.Translate(n.rank, node)
		if !onNode {
			n.halo = make([]float64, width)
			continue
		}
		cells, err := window.Query(local)
		if err != nil {
			return 0, 0, err
		}
		n.strip = newStrip(cells, width)
	}
	above.edge = len(above.strip.generation(0)) - 1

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
	for i, row := range mine.generation(steps) {
		sum[0] += checksum(row[1:size+1], first+i)
	}
	err = comm.Reduce(ctx, team, sum, sum, comm.Sum, 0)
	return sum[0], elapsed, err
}

// advance takes one Jacobi step. It relaxes the inner rows while the halos travel, and then the edge rows. A neighbour on this
// node gets an empty message instead of a row. The message says that our current generation is ready to read, and that we have
// finished reading the neighbour's previous one.
func advance(ctx context.Context, team *comm.Comm, mine strip, above, below *neighbour, step int) error {
	old, next := mine.generation(step), mine.generation(step+1)
	last := len(old) - 1
	exchange := []comm.Request{
		comm.Irecv(team, above.halo, above.rank, 0),
		comm.Irecv(team, below.halo, below.rank, 0),
		comm.Isend(team, old[0][:len(above.halo)], above.rank, 0),
		comm.Isend(team, old[last][:len(below.halo)], below.rank, 0),
	}
	for i := 1; i < last; i++ {
		relax(next[i], old[i-1], old[i], old[i+1])
	}
	if err := comm.WaitAll(ctx, exchange); err != nil {
		return err
	}
	if last == 0 {
		relax(next[0], above.row(step), old[0], below.row(step))
		return nil
	}
	relax(next[0], above.row(step), old[0], old[1])
	relax(next[last], old[last-1], old[last], below.row(step))
	return nil
}

// relax gives each cell of a row the mean of the four around it.
func relax(next, up, here, down []float64) {
	// With slices of equal length, the compiler drops the bounds checks from the loops.
	n := len(here) - 2
	next, up, down = next[1:][:n], up[1:][:n], down[1:][:n]
	left, right := here[:n], here[2:][:n]
	// The compiler does not unroll loops, so this one takes four cells at a time, and loads each cell of here once.
	a, b := here[0], here[1]
	for j := 3; j < n; j += 4 {
		c, d, e, f := right[j-3], right[j-2], right[j-1], right[j]
		next[j-3] = mean(up[j-3], down[j-3], a, c)
		next[j-2] = mean(up[j-2], down[j-2], b, d)
		next[j-1] = mean(up[j-1], down[j-1], c, e)
		next[j] = mean(up[j], down[j], d, f)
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
