package main

import (
	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// setCounts gives the parts lengths that rise in equal steps up to the row's size. The shift rotates them among the ranks.
func (b *bench) setCounts(shift int) {
	elements := b.bytes
	if b.floats {
		elements /= 8
	}
	b.counts = make([]int, b.size)
	for i := range b.counts {
		b.counts[i] = (elements*((i+shift)%b.size+1) + b.size - 1) / b.size
	}
}

func (b *bench) withCounts() { b.setCounts(0) }

// withPairCounts makes the count from one rank to another equal to the count back.
func (b *bench) withPairCounts() { b.setCounts(b.rank) }

func (b *bench) total() (elements int) {
	for _, count := range b.counts {
		elements += count
	}
	return elements
}

func (b *bench) allOut() []byte { return b.out[:b.size*b.bytes] }
func (b *bench) allIn() []byte  { return b.in[:b.size*b.bytes] }

func add(x, y float64) float64 { return x + y }

func (b *bench) barrier() { must(b.world.Barrier(b.ctx)) }
func (b *bench) bcast()   { must(comm.Bcast(b.ctx, b.world, b.inAt(0), root)) }

func (b *bench) reduce() {
	must(comm.Reduce(b.ctx, b.world, floats(b.out), floats(b.in), comm.Sum, root))
}

func (b *bench) reduceFunc() {
	must(comm.ReduceFunc(b.ctx, b.world, floats(b.out), floats(b.in), add, root))
}

func (b *bench) allreduce() {
	must(comm.Allreduce(b.ctx, b.world, floats(b.out), floats(b.in), comm.Sum))
}

func (b *bench) allreduceInPlace() {
	must(comm.Allreduce(b.ctx, b.world, floats(b.in), floats(b.in), comm.Max))
}

func (b *bench) allreduceComplex() {
	must(comm.Allreduce(b.ctx, b.world, elem.Slice[complex128](b.out), elem.Slice[complex128](b.in), comm.Sum))
}

func (b *bench) allreduceFunc() {
	must(comm.AllreduceFunc(b.ctx, b.world, floats(b.out), floats(b.in), add))
}

func (b *bench) scan()   { must(comm.Scan(b.ctx, b.world, floats(b.out), floats(b.in), comm.Sum)) }
func (b *bench) exscan() { must(comm.Exscan(b.ctx, b.world, floats(b.out), floats(b.in), comm.Sum)) }

func (b *bench) reduceScatter() {
	must(comm.ReduceScatter(b.ctx, b.world, floats(b.out), floats(b.inAt(0)), comm.Sum))
}

func (b *bench) reduceScatterv() {
	must(comm.ReduceScatterv(b.ctx, b.world, floats(b.out)[:b.total()], floats(b.in)[:b.counts[b.rank]], b.counts, comm.Sum))
}

func (b *bench) gather() { must(comm.Gather(b.ctx, b.world, b.outAt(0), b.allIn(), root)) }

func (b *bench) gatherv() {
	must(comm.Gatherv(b.ctx, b.world, b.out[:b.counts[b.rank]], b.in[:b.total()], b.counts, root))
}

func (b *bench) scatter() { must(comm.Scatter(b.ctx, b.world, b.allOut(), b.inAt(0), root)) }

func (b *bench) scatterv() {
	must(comm.Scatterv(b.ctx, b.world, b.out[:b.total()], b.in[:b.counts[b.rank]], b.counts, root))
}

func (b *bench) allgather() { must(comm.Allgather(b.ctx, b.world, b.outAt(0), b.allIn())) }

func (b *bench) allgatherv() {
	must(comm.Allgatherv(b.ctx, b.world, b.out[:b.counts[b.rank]], b.in[:b.total()], b.counts))
}

func (b *bench) alltoall() { must(comm.Alltoall(b.ctx, b.world, b.allOut(), b.allIn())) }

func (b *bench) alltoallv() {
	total := b.total()
	must(comm.Alltoallv(b.ctx, b.world, b.out[:total], b.in[:total], b.counts, b.counts))
}
