//go:build system

package faults

import (
	"context"
	"math/rand/v2"

	"github.com/onecopy-hpc/onecopy/comm"
)

// secondColumn is a subarray of so many words, with a gap before each.
func secondColumn(length int) comm.Subarray {
	return comm.Subarray{Shape: []int{length, 2}, Start: []int{0, 1}, Size: []int{length, 1}}
}

// spread returns a matrix whose second column has the words.
func spread(words []uint64) []uint64 {
	matrix := make([]uint64, 2*len(words))
	for i, word := range words {
		matrix[2*i+1] = word
	}
	return matrix
}

// gather undoes spread, and checks that nothing has written to the gaps.
func (r *round) gather(matrix []uint64) []uint64 {
	words, gaps := make([]uint64, len(matrix)/2), uint64(0)
	for i := range words {
		words[i] = matrix[2*i+1]
		gaps |= matrix[2*i]
	}
	r.expect(gaps == 0, "the gaps of a column of %d words were written", len(words))
	return words
}

// sendColumn is Send from a subarray.
func (r *round) sendColumn(ctx context.Context, words []uint64, to, tag int) error {
	matrix := spread(words)
	defer clear(matrix) // the array is free, whatever the outcome
	return comm.SendSubarray(ctx, r.c, matrix, secondColumn(len(words)), to, tag)
}

// recvColumn is Recv into a subarray.
func (r *round) recvColumn(ctx context.Context, words []uint64, from, tag int) (comm.Status, error) {
	matrix := make([]uint64, 2*len(words))
	status, err := comm.RecvSubarray(ctx, r.c, matrix, secondColumn(len(words)), from, tag)
	copy(words, r.gather(matrix))
	return status, err
}

// columnPuts has each rank fill a column of the next one's part, and get it back. Each call may be repeated after a timeout.
func (r *round) columnPuts(ctx context.Context, rng *rand.Rand) error {
	base := randomContent(rng)
	w, err := r.newWindow(ctx, rng, 2*base.length)
	if err != nil {
		return err
	}
	defer w.Close()
	next, previous := (r.c.Rank()+1)%r.c.Size(), (r.c.Rank()+r.c.Size()-1)%r.c.Size()
	if err := w.Post([]int{previous}); err != nil {
		return err
	}
	column, want := secondColumn(base.length), base.times(next+1)
	back := make([]uint64, 2*base.length)
	err = r.retry(ctx,
		func(ctx context.Context) error { return w.Start(ctx, []int{next}) },
		func(ctx context.Context) error {
			return w.PutSubarray(ctx, spread(want.words()), column, next, 0, column)
		},
		func(ctx context.Context) error { return w.Flush(ctx, next) },
		func(ctx context.Context) error { return w.GetSubarray(ctx, back, column, next, 0, column) },
		w.Complete, w.Wait)
	if err != nil {
		return err
	}
	r.expectContent("a column from GetSubarray", r.gather(back), want)
	r.expectContent("a column after Wait", r.gather(w.Local()), base.times(r.c.Rank()+1))
	return w.Free(ctx)
}
