package comm

import (
	"context"
	"fmt"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/strided"
)

// Halo describes a rank's block of an array that is divided over a grid. The block is an interior, which the rank owns,
// and around it a halo of copies of its neighbours' cells. A Halo holds no data, and serves any number of fields of its shape.
type Halo[T any] struct {
	grid *Grid
	plan haloPlan
}

// haloPlan is a Halo without its type.
type haloPlan struct {
	shape    []int
	width    int
	datatype elem.Datatype
	cells    int
	phases   []haloPhase
}

// haloPhase is the part of an exchange that fills the halo in one dimension. The phases run one after another, and each face
// takes in the halo that earlier phases have filled. So edges and corners arrive without messages of their own.
type haloPhase struct {
	dim int
	tag int // a digest of the lengths of the face, which the neighbours must share

	// Index 0 is the side of the lower coordinates, and 1 that of the higher.
	neighbours   [2]int // a rank or ProcNull
	faces, halos [2]strided.Layout
}

// NewHalo describes the caller's block on a grid: a row-major array with shape[d] cells along dimension d. The first and the
// last width cells of each dimension are the halo, and the interior between them must be at least as thick.
//
// NewHalo is local, not collective, and a Halo needs no closing. Blocks may differ in size, as long as two neighbours
// in one dimension have the same width, and the same shape in all other dimensions. Exchange checks that.
func NewHalo[T any](g *Grid, shape []int, width int) (*Halo[T], error) {
	datatype, err := elem.DatatypeOf[T]()
	if err != nil {
		return nil, err
	}
	h := &Halo[T]{grid: g, plan: haloPlan{shape: slices.Clone(shape), width: width, datatype: datatype}}
	if err := h.plan.addPhases(g); err != nil {
		return nil, fmt.Errorf("making a halo: %w", err)
	}
	return h, nil
}

func (p *haloPlan) checkShape(g *Grid) error {
	if len(p.shape) != len(g.dims) {
		return fmt.Errorf("the shape %v has %d dimensions, and the grid has %d", p.shape, len(p.shape), len(g.dims))
	}
	if p.width < 0 {
		return fmt.Errorf("the width is %d, and must not be negative", p.width)
	}
	for d, length := range p.shape {
		if length < 0 || length/3 < p.width {
			return fmt.Errorf("the shape %v of rank %d is too thin in dimension %d: it must hold a halo of width %d on both sides, "+
				"and an interior that is at least as thick", p.shape, g.comm.Rank(), d, p.width)
		}
	}
	return nil
}

// addPhases starts with the last dimension. Its faces are the most scattered in memory, and those of the first phase are the smallest.
func (p *haloPlan) addPhases(g *Grid) error {
	if err := p.checkShape(g); err != nil {
		return err
	}
	filled := strided.Subarray{Shape: p.shape}
	for _, length := range p.shape {
		filled.Start, filled.Size = append(filled.Start, p.width), append(filled.Size, length-2*p.width)
	}
	interior, err := strided.Describe(filled, p.datatype.Size())
	if err != nil {
		return err
	}
	p.cells = interior.ArrayLen()
	for d, length := range slices.Backward(p.shape) {
		lower, higher := g.Shift(d, 1)
		if lower == ProcNull && higher == ProcNull {
			continue
		}
		filled.Size[d] = p.width
		slabAt := func(start int) strided.Layout {
			filled.Start[d] = start
			slab, _ := strided.Describe(filled, p.datatype.Size()) // it lies within the shape, which has been checked
			return slab
		}
		p.phases = append(p.phases, haloPhase{
			dim: d, tag: faceTag(filled.Size), neighbours: [2]int{lower, higher},
			faces: [2]strided.Layout{slabAt(p.width), slabAt(length - 2*p.width)},
			halos: [2]strided.Layout{slabAt(0), slabAt(length - p.width)},
		})
		start, end := 0, length
		if lower == ProcNull {
			start += p.width
		}
		if higher == ProcNull {
			end -= p.width
		}
		filled.Start[d], filled.Size[d] = start, end-start
	}
	return nil
}

// Exchange fills the halo of field, with its faces, edges and corners, from the interiors of the neighbours' fields.
// It leaves alone the cells past the edge of a dimension that is not periodic, so these can hold boundary values.
//
// All ranks of the grid call Exchange for the same fields in the same order, one at a time, whichever of the grid's halos they
// use. A rank waits only for the ranks around it. The program's messages and collectives on the grid's communicator
// may go on at the same time.
//
// If a field has the wrong length, or the faces or element types of neighbours differ, every rank whose halo depends
// on that gets ErrMismatch, and the grid stays usable. Any other error, the end of ctx included, also fails all later
// exchanges on this grid, and those of the ranks that wait for this one. To go on, make a new grid. After any error the
// interior is unchanged, and the halo is undefined.
func (h *Halo[T]) Exchange(ctx context.Context, field []T) error {
	var mismatchErr error
	if len(field) != h.plan.cells {
		mismatchErr = fmt.Errorf("%w: the field has %d elements on rank %d, and its shape %v has %d",
			ErrMismatch, len(field), h.grid.comm.Rank(), h.plan.shape, h.plan.cells)
	} else if mappings.IsReadOnly(elem.Bytes(field)) {
		mismatchErr = fmt.Errorf("%w: on rank %d %w", ErrMismatch, h.grid.comm.Rank(), mappings.ErrReadOnly)
	}
	if err := h.grid.exchanger.run(ctx, &h.plan, elem.Bytes(field), mismatchErr); err != nil {
		return fmt.Errorf("%s: %w", exchangeCall, err)
	}
	return nil
}
