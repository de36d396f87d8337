package comm

import (
	"context"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/lane"
)

// Grid arranges the ranks of a communicator in any number of dimensions, as MPI_Cart_create does. The ranks keep their
// numbers, which count the places of the grid in row-major order: the last coordinate varies fastest.
type Grid struct {
	comm         *Comm
	dims, coords []int
	periodic     []bool
	exchanger    exchanger
}

// NewGrid returns a grid of all ranks of c, with dims[d] ranks along dimension d. It is collective, and ranks that ask for
// different grids get ErrMismatch.
//
// Each 0 in dims is chosen as by MPI_Dims_create: the chosen lengths are as close to each other as possible, and the longest
// comes first. A dimension d wraps around if periodic[d] is true. If periodic is nil, none does. NewGrid does not change or
// keep the slices.
func NewGrid(ctx context.Context, c *Comm, dims []int, periodic []bool) (*Grid, error) {
	g := new(Grid)
	if err := g.init(ctx, c, dims, periodic); err != nil {
		return nil, fmt.Errorf("making a grid: %w", err)
	}
	return g, nil
}

func (g *Grid) init(ctx context.Context, c *Comm, dims []int, periodic []bool) error {
	// A rank with bad arguments takes part in the comparison too, so that the others do not wait for it.
	argumentErr := g.arrange(c, dims, periodic)
	digest := g.digest()
	extremes := []uint64{digest, ^digest}
	err := Allreduce(ctx, c, extremes, extremes, Max)
	switch highest, lowest := extremes[0], ^extremes[1]; {
	case argumentErr != nil:
		return argumentErr
	case err != nil:
		return err
	case highest != lowest:
		return fmt.Errorf("%w: rank %d has dims %v and periodic %v, and another rank does not", ErrMismatch, c.Rank(), g.dims, g.periodic)
	}
	g.comm, err = c.Dup(ctx)
	if err != nil {
		return err
	}
	g.exchanger.comm, g.exchanger.channel = g.comm, channelFor(exchangeCall, g.comm.group, lane.Halos)
	return nil
}

// arrange sets the grid's dimensions and the caller's coordinates, unless the arguments are bad.
func (g *Grid) arrange(c *Comm, dims []int, periodic []bool) (err error) {
	if len(periodic) != 0 && len(periodic) != len(dims) {
		return fmt.Errorf("periodic has %d entries, and must be nil or have one for each of the %d in dims", len(periodic), len(dims))
	}
	g.dims, err = completeDims(c.Size(), dims)
	if err != nil {
		return err
	}
	g.periodic, g.coords = make([]bool, len(dims)), make([]int, len(dims))
	copy(g.periodic, periodic)
	for d, n := range g.dims {
		g.coords[d] = c.Rank() / g.stride(d) % n
	}
	return nil
}

// digest returns a hash of the dimensions, by which the ranks compare them. After bad arguments there are none.
func (g *Grid) digest() uint64 {
	signed := slices.Clone(g.dims)
	for d, periodic := range g.periodic {
		if periodic {
			signed[d] = -signed[d]
		}
	}
	return digestOf(signed)
}

// stride returns the difference between the ranks of two neighbours in a dimension.
func (g *Grid) stride(dim int) int {
	stride := 1
	for _, n := range g.dims[dim+1:] {
		stride *= n
	}
	return stride
}

// Comm returns the grid's own communicator, for the program's messages and collectives. Its ranks are numbered as in the
// communicator that the grid was made from.
func (g *Grid) Comm() *Comm { return g.comm }

// Dims returns the number of ranks along each dimension, in a new slice.
func (g *Grid) Dims() []int { return slices.Clone(g.dims) }

// Coords returns the caller's place along each dimension, counted from 0, in a new slice.
func (g *Grid) Coords() []int { return slices.Clone(g.coords) }

// Shift returns the caller's partners when all ranks pass data by a number of places along a dimension, as MPI_Cart_shift does.
// The coordinate of dst is the caller's plus by, and that of src is the caller's minus by. By may be any number.
// Past the edge of a dimension that is not periodic, the partner is ProcNull.
// If the grid has no such dimension, both are Undefined, which every send and receive refuses.
func (g *Grid) Shift(dim, by int) (src, dst int) {
	if dim < 0 || dim >= len(g.dims) {
		return Undefined, Undefined
	}
	n := g.dims[dim]
	if !g.periodic[dim] && (by <= -n || by >= n) {
		return ProcNull, ProcNull
	}
	by %= n
	return g.neighbour(dim, -by), g.neighbour(dim, by)
}

// neighbour returns the rank at a distance along a dimension, or ProcNull. The distance is less than the dimension's length.
func (g *Grid) neighbour(dim, distance int) int {
	n, coord := g.dims[dim], g.coords[dim]+distance
	if !g.periodic[dim] && (coord < 0 || coord >= n) {
		return ProcNull
	}
	return g.comm.Rank() + ((coord+n)%n-g.coords[dim])*g.stride(dim)
}

// Close frees the grid's communicator on this rank, after which its halos return ErrClosed. It never waits for a peer, and
// may be called again.
func (g *Grid) Close() error { return g.comm.Close() }
