// Package stridedtest makes random subarrays for tests, and finds their elements with a naive loop.
package stridedtest

import (
	"math/rand/v2"

	"github.com/onecopy-hpc/onecopy/internal/strided"
)

// Around returns a subarray of a size, at a random place in a random array. Many of its dimensions are whole.
func Around(random *rand.Rand, size []int) strided.Subarray {
	part := strided.Subarray{Size: size}
	for _, n := range size {
		margin := random.IntN(3)
		part.Shape = append(part.Shape, n+margin)
		part.Start = append(part.Start, random.IntN(margin+1))
	}
	return part
}

// Product returns the number of elements in a Shape or a Size.
func Product(lengths []int) int {
	product := 1
	for _, n := range lengths {
		product *= n
	}
	return product
}

// Indices returns the index in the array of each element of a subarray, in row-major order.
func Indices(part strided.Subarray) []int {
	indices := []int{0}
	for d := range part.Shape {
		next := make([]int, 0, len(indices)*part.Size[d])
		for _, outer := range indices {
			for i := range part.Size[d] {
				next = append(next, outer*part.Shape[d]+part.Start[d]+i)
			}
		}
		indices = next
	}
	return indices
}
