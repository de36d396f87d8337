package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/comm"
)

// tolerance is the length of the residual at which the solver stops, relative to that of the right-hand side.
const tolerance = 1e-8

// source is the right-hand side of the equation -Δu = source in the unit cube. On the cube's surface, u is 0.
func source(x, y, z float64) float64 { return x + 2*y + 3*z }

// solver is one rank's part in solving Ax = b, where A is the seven-point stencil.
type solver struct {
	grid *comm.Grid
	halo *comm.Halo[float64]
	size int // of the cube

	first, count [3]int // the cells of the cube that this rank has, along each dimension
	rows         []int  // where each row of those cells starts in a vector
	plane, row   int    // the distances in a vector between neighbours in dimensions 0 and 1

	// Each vector is the rank's block with a halo of one cell, which stays 0 past the surface of the cube.
	vectors *comm.Buffer[float64]
	x       []float64 // the solution so far
	r       []float64 // the residual b - Ax
	p, ap   []float64 // the direction of search, and A times it
}

func newSolver(ctx context.Context, world *comm.Comm, size int) (_ *solver, err error) {
	grid, err := comm.NewGrid(ctx, world, []int{0, 0, 0}, nil)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = grid.Close()
		}
	}()
	s := &solver{grid: grid, size: size}
	shape, coords := make([]int, 3), grid.Coords()
	for d, ranks := range grid.Dims() {
		if ranks > size {
			return nil, fmt.Errorf("a grid of %v ranks needs a size of at least %d", grid.Dims(), ranks)
		}
		s.first[d] = size * coords[d] / ranks
		s.count[d] = size*(coords[d]+1)/ranks - s.first[d]
		shape[d] = s.count[d] + 2
	}
	s.halo, err = comm.NewHalo[float64](grid, shape, 1)
	if err != nil {
		return nil, err
	}
	s.plane, s.row = shape[1]*shape[2], shape[2]
	cells := shape[0] * s.plane
	s.vectors, err = comm.Alloc[float64](world, 4*cells) // unlike make, Alloc gives huge pages, or an error if they do not fit
	if err != nil {
		return nil, err
	}
	all := s.vectors.Data()
	s.x, s.r, s.p, s.ap = all[:cells], all[cells:][:cells], all[2*cells:][:cells], all[3*cells:]

	spacing := 1 / float64(size+1)
	position := func(d, i int) float64 { return float64(s.first[d]+i+1) * spacing }
	for i := range s.count[0] {
		for j := range s.count[1] {
			at := (i+1)*s.plane + (j+1)*s.row + 1
			s.rows = append(s.rows, at)
			for k := range s.count[2] {
				s.r[at+k] = spacing * spacing * source(position(0, i), position(1, j), position(2, k))
			}
		}
	}
	return s, nil
}

// Close frees the vectors and the grid.
func (s *solver) Close() error { return errors.Join(s.vectors.Close(), s.grid.Close()) }

// solve returns the number of iterations that it took. All ranks stop together, since Allreduce gives them the same bits.
func (s *solver) solve(ctx context.Context) (iterations int, err error) {
	copy(s.p, s.r)
	rr, err := s.sum(ctx, s.updateResidual(0))
	for goal := tolerance * tolerance * rr; err == nil && rr > goal; iterations++ {
		rr, err = s.iterate(ctx, rr)
	}
	return iterations, err
}

// iterate takes one step. It is given r·r, and returns the new one.
func (s *solver) iterate(ctx context.Context, rr float64) (float64, error) {
	if err := s.halo.Exchange(ctx, s.p); err != nil {
		return 0, err
	}
	pap, err := s.sum(ctx, s.applyStencil())
	if err != nil {
		return 0, err
	}
	alpha := rr / pap
	next, err := s.sum(ctx, s.updateResidual(alpha))
	s.advance(alpha, next/rr)
	return next, err
}

// sum adds up a number from every rank.
func (s *solver) sum(ctx context.Context, part float64) (float64, error) {
	total := []float64{part}
	err := comm.Allreduce(ctx, s.grid.Comm(), total, total, comm.Sum)
	return total[0], err
}

// applyStencil sets ap to A times p, and returns this rank's part of p·ap.
func (s *solver) applyStencil() (pap float64) {
	n := s.count[2] // with slices of this one length, the compiler drops the bounds checks from the loop
	for _, at := range s.rows {
		ap, ahead := s.ap[at:][:n], s.p[at+1:][:n]
		north, south, below, above := s.p[at-s.row:][:n], s.p[at+s.row:][:n], s.p[at-s.plane:][:n], s.p[at+s.plane:][:n]
		west, here := s.p[at-1], s.p[at]
		for k, east := range ahead {
			value := 6*here - (west + east) - (north[k] + south[k]) - (below[k] + above[k])
			ap[k] = value
			pap += here * value
			west, here = here, east
		}
	}
	return pap
}

// updateResidual subtracts alpha times ap from r, and returns this rank's part of r·r.
func (s *solver) updateResidual(alpha float64) (rr float64) {
	n := s.count[2]
	for _, at := range s.rows {
		r := s.r[at:][:n]
		for k, ap := range s.ap[at:][:n] {
			value := r[k] - alpha*ap
			r[k] = value
			rr += value * value
		}
	}
	return rr
}

// advance moves x by alpha times p, and then sets p to r plus beta times p.
func (s *solver) advance(alpha, beta float64) {
	n := s.count[2]
	for _, at := range s.rows {
		x, r, p := s.x[at:][:n], s.r[at:][:n], s.p[at:][:n]
		for k, direction := range p {
			x[k] += alpha * direction
			p[k] = r[k] + beta*direction
		}
	}
}

// mean returns the mean of x over the cube.
func (s *solver) mean(ctx context.Context) (float64, error) {
	part := 0.0
	for _, value := range s.x { // the halo of x is 0
		part += value
	}
	return s.sum(ctx, part/float64(s.size*s.size*s.size))
}
