package comm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// completeDims returns dims with each 0 replaced, so that the product is ranks.
func completeDims(ranks int, dims []int) ([]int, error) {
	if len(dims) == 0 {
		return nil, errors.New("dims is empty, and a grid needs at least one dimension")
	}
	if slices.Min(dims) < 0 {
		return nil, fmt.Errorf("dims is %v, and no dimension may be negative", dims)
	}
	left, free := ranks, 0
	for _, n := range dims {
		switch {
		case n == 0:
			free++
		case left%n == 0:
			left /= n
		default:
			return nil, fmt.Errorf("dims is %v, whose product does not divide the %d ranks", dims, ranks)
		}
	}
	if free == 0 && left > 1 {
		return nil, fmt.Errorf("dims is %v, which has places for only %d of the %d ranks", dims, ranks/left, ranks)
	}
	complete, chosen := slices.Clone(dims), balancedFactors(left, free)
	for i, n := range dims {
		if n == 0 {
			complete[i], chosen = chosen[0], chosen[1:]
		}
	}
	return complete, nil
}

// balancedFactors returns count factors of n in falling order, whose first and last are as close as possible.
// Like MPICH, it breaks a tie by the largest last factor, and then by lexical order.
func balancedFactors(n, count int) []int {
	if count == 0 {
		return nil
	}
	var best []int
	factors := slices.Repeat([]int{1}, count)
	var search func(position, left, limit int)
	search = func(position, left, limit int) {
		if left == 1 && (best == nil || isMoreBalanced(factors, best)) {
			best = slices.Clone(factors)
		}
		if position == count {
			return
		}
		for factor := 2; factor <= min(left, limit); factor++ {
			if left%factor == 0 {
				factors[position] = factor
				search(position+1, left/factor, factor)
			}
		}
		factors[position] = 1
	}
	search(0, n, n)
	return best
}

func isMoreBalanced(a, b []int) bool {
	last := len(a) - 1
	return cmp.Or(cmp.Compare(a[0]-a[last], b[0]-b[last]), cmp.Compare(b[last], a[last])) < 0
}
