//go:build system

package faults

import (
	"context"
	"math/rand/v2"

	"github.com/onecopy-hpc/onecopy/comm"
)

func (r *round) collective(ctx context.Context, rng *rand.Rand) (err error) {
	ctx, cancel := r.maybeCancel(ctx, 2*r.c.Size())
	defer cancel()
	me, n := r.c.Rank(), r.c.Size()
	base, root := randomContent(rng), rng.IntN(n)
	words := base.times(me + 1).words()
	check := func(what string, got []uint64, want content) {
		if err == nil {
			r.expectContent(what, got, want)
		}
	}
	checkParts := func(what string, all []uint64, factor func(rank int) int) {
		for rank := range n {
			check(what, all[rank*base.length:][:base.length], base.times(factor(rank)))
		}
	}
	partsOfRank := func() (all []uint64) {
		for rank := range n {
			all = append(all, base.times(me*n+rank).words()...)
		}
		return all
	}
	switch rng.IntN(12) {
	case 0:
		err = r.c.Barrier(ctx)
	case 1:
		err = comm.Bcast(ctx, r.c, words, root)
		check("Bcast", words, base.times(root+1))
	case 2:
		err = comm.Allreduce(ctx, r.c, words, words, comm.Sum)
		check("Allreduce", words, base.times(n*(n+1)/2))
	case 3:
		err = comm.Scan(ctx, r.c, words, words, comm.Sum)
		check("Scan", words, base.times((me+1)*(me+2)/2))
	case 4:
		all := make([]uint64, n*base.length)
		err = comm.Allgather(ctx, r.c, words, all)
		checkParts("Allgather", all, func(rank int) int { return rank + 1 })
	case 5:
		all := partsOfRank()
		err = comm.Alltoall(ctx, r.c, all, all)
		checkParts("Alltoall", all, func(rank int) int { return rank*n + me })
	case 6:
		err = comm.Reduce(ctx, r.c, words, words, comm.Sum, root)
		if me == root {
			check("Reduce", words, base.times(n*(n+1)/2))
		}
	case 7:
		err = comm.Exscan(ctx, r.c, words, words, comm.Sum)
		if me > 0 {
			check("Exscan", words, base.times(me*(me+1)/2))
		}
	case 8:
		all := make([]uint64, n*base.length)
		err = comm.Gather(ctx, r.c, words, all, root)
		if me == root {
			checkParts("Gather", all, func(rank int) int { return rank + 1 })
		}
	case 9:
		err = comm.Scatter(ctx, r.c, partsOfRank(), words, root)
		check("Scatter", words, base.times(root*n+me))
	case 10:
		err = comm.ReduceScatter(ctx, r.c, partsOfRank(), words, comm.Sum)
		check("ReduceScatter", words, base.times(n*n*(n-1)/2+n*me))
	case 11:
		err = r.nonblockingCollectives(ctx, base, root)
	}
	return err
}
