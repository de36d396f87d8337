package main

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// serial solves the same equations with no ranks or halos, and by another method: Gauss-Seidel.
func serial(size int) (u [13][13][13]float64) {
	spacing := 1 / float64(size+1)
	for change := 1.0; change > 1e-14; {
		change = 0
		for cell := range size * size * size {
			i, j, k := cell/size/size+1, cell/size%size+1, cell%size+1
			b := spacing * spacing * source(float64(i)*spacing, float64(j)*spacing, float64(k)*spacing)
			value := (b + u[i-1][j][k] + u[i+1][j][k] + u[i][j-1][k] + u[i][j+1][k] + u[i][j][k-1] + u[i][j][k+1]) / 6
			change = max(change, math.Abs(value-u[i][j][k]))
			u[i][j][k] = value
		}
	}
	return u
}

func TestSameSolutionAsASerialSolver(t *testing.T) {
	for _, size := range []int{3, 11} {
		want := serial(size)
		for _, job := range []commtest.Job{
			{Ranks: 1}, {Ranks: 12, Nodes: 2}, {Ranks: 6, Options: []comm.Option{comm.WithRecvBudget(0)}},
		} {
			t.Run(fmt.Sprintf("size=%d/ranks=%d/nodes=%d", size, job.Ranks, job.Nodes), func(t *testing.T) {
				job.Run(t, func(ctx context.Context, world *comm.Comm) error { return solveAndCompare(ctx, world, size, &want) })
			})
		}
	}
}

func solveAndCompare(ctx context.Context, world *comm.Comm, size int, want *[13][13][13]float64) error {
	s, err := newSolver(ctx, world, size)
	if err != nil {
		return err
	}
	defer s.Close()
	iterations, err := s.solve(ctx)
	if err != nil {
		return err
	}
	if iterations > 5*size { // steepest descent would also find the solution, in many more
		return fmt.Errorf("%d iterations", iterations)
	}
	for row, at := range s.rows {
		i, j := s.first[0]+row/s.count[1], s.first[1]+row%s.count[1]
		for k, got := range s.x[at:][:s.count[2]] {
			if exact := want[i+1][j+1][s.first[2]+k+1]; !(math.Abs(got-exact) < 1e-8) {
				return fmt.Errorf("cell %d, %d, %d is %v; want %v", i, j, s.first[2]+k, got, exact)
			}
		}
	}
	return nil
}

func TestMoreRanksThanCellsAlongAnEdgeAreRefused(t *testing.T) {
	errs := commtest.Job{Ranks: 3}.Errors(t.Context(), func(ctx context.Context, world *comm.Comm) error { return run(ctx, world, 2) })
	if got := fmt.Sprint(errs); !strings.Contains(got, "a grid of [3 1 1] ranks needs a size of at least 3") {
		t.Errorf("got %s", got)
	}
}
