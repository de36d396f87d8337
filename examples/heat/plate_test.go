package main

import (
	"context"
	"fmt"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// serial is the simulation with no ranks, strips or halos.
func serial(size, steps int) (sum uint64) {
	type cell struct{ row, column int }
	plate := map[cell]float64{}
	for i := range size * size {
		plate[cell{i / size, i % size}] = initial(i/size, i%size)
	}
	for range steps {
		next := map[cell]float64{}
		for c := range plate {
			vertical := plate[cell{c.row - 1, c.column}] + plate[cell{c.row + 1, c.column}]
			next[c] = (vertical + (plate[cell{c.row, c.column - 1}] + plate[cell{c.row, c.column + 1}])) / 4
		}
		plate = next
	}
	for row := range size {
		cells := make([]float64, size)
		for column := range cells {
			cells[column] = plate[cell{row, column}]
		}
		sum += checksum(cells, row)
	}
	return sum
}

func TestSameBitsOnAnyRanksAndNodes(t *testing.T) {
	for _, c := range []struct{ size, steps int }{{1, 0}, {3, 40}, {37, 101}} {
		want := serial(c.size, c.steps)
		for _, job := range []commtest.Job{
			{Ranks: 1}, {Ranks: 4}, {Ranks: 4, Nodes: 4}, {Ranks: 7, Nodes: 3},
			{Ranks: 5, Nodes: 2, Options: []comm.Option{comm.WithRecvBudget(0)}},
		} {
			t.Run(fmt.Sprintf("size=%d/ranks=%d/nodes=%d", c.size, job.Ranks, job.Nodes), func(t *testing.T) {
				job.Run(t, func(ctx context.Context, world *comm.Comm) error {
					got, _, err := simulate(ctx, world, c.size, c.steps)
					if err == nil && world.Rank() == 0 && got != want {
						return fmt.Errorf("checksum %016x, want %016x", got, want)
					}
					return err
				})
			})
		}
	}
}
