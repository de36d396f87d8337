package comm

import (
	"slices"
	"testing"
)

// The results are those of MPI_Dims_create in MPICH 5.0.
func TestDimsAreChosenAsByMPI(t *testing.T) {
	for _, c := range []struct {
		ranks      int
		dims, want []int
	}{
		{1, []int{0, 0}, []int{1, 1}},
		{7, []int{0, 0}, []int{7, 1}},
		{6, []int{0, 3, 0}, []int{2, 3, 1}},
		{6, []int{2, 3}, []int{2, 3}},
		{72, []int{0, 0}, []int{9, 8}},         // to deal out the prime factors one by one gives 12 x 6
		{360, []int{0, 0, 0}, []int{10, 6, 6}}, // 9 x 8 x 5 is as close
		{20, []int{0, 0, 0, 0}, []int{5, 2, 2, 1}},
		{2520, []int{0, 0, 0, 0}, []int{10, 7, 6, 6}},
		{4096, []int{0, 0, 0, 0, 0}, []int{8, 8, 4, 4, 4}},
	} {
		if got, err := completeDims(c.ranks, c.dims); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%d ranks in %v: got %v, %v; want %v", c.ranks, c.dims, got, err, c.want)
		}
	}
}

// IsExchanging reports whether a halo exchange is running on the grid.
func (g *Grid) IsExchanging() bool { return g.exchanger.running.Load() }
