package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

const batch = 64

var sizes = []int{8, size.KiB, 8 * size.KiB, 64 * size.KiB, 512 * size.KiB, 4 * size.MiB}

func (b *bench) pingPongs() {
	for _, bytes := range sizes {
		b.measure("PingPong", b.pingPong, bytes, 2)
	}
}

func (b *bench) pingPong(bytes int) {
	if b.rank == 0 {
		must(comm.Send(b.ctx, b.world, b.out[:bytes], 1, 0))
	}
	got(comm.Recv(b.ctx, b.world, b.in[:bytes], 1-b.rank, 0))
	if b.rank == 1 {
		must(comm.Send(b.ctx, b.world, b.out[:bytes], 0, 0))
	}
}

func (b *bench) streams() {
	for _, bytes := range sizes[:5] {
		b.measure("Stream", b.stream, bytes, batch)
	}
}

// stream is a batch of nonblocking messages, each with a buffer of its own, and then one reply.
func (b *bench) stream(bytes int) {
	var reqs [batch]comm.Request
	for i := range reqs {
		if b.rank == 0 {
			reqs[i] = comm.Isend(b.world, b.out[i*bytes:][:bytes], 1, 0)
		} else {
			reqs[i] = comm.Irecv(b.world, b.in[i*bytes:][:bytes], 0, 0)
		}
	}
	for i := range reqs {
		got(reqs[i].Wait(b.ctx))
	}
	if b.rank == 0 {
		got(comm.Recv(b.ctx, b.world, b.in[:0], 1, 1))
	} else {
		must(comm.Send(b.ctx, b.world, b.out[:0], 0, 1))
	}
}

func (b *bench) barrier(int) { must(b.world.Barrier(b.ctx)) }

func (b *bench) allreduce(bytes int) {
	must(comm.Allreduce(b.ctx, b.world, elem.Slice[float64](b.out[:bytes]), elem.Slice[float64](b.in[:bytes]), comm.Sum))
}

func (b *bench) smallCollectives() {
	b.measure("Barrier", b.barrier, 0, 1)
	b.measure("Allreduce", b.allreduce, 8, 1)
}

func (b *bench) largeAllreduce() { b.measure("Allreduce", b.allreduce, 8*size.MiB, 1) }

// oneSided needs a window for each element type, where MPI has one for all.
func (b *bench) oneSided() {
	longs, doubles := got(rma.Allocate[int64](b.ctx, b.world, size.MiB/8)), got(rma.Allocate[float64](b.ctx, b.world, size.MiB/8))
	b.measure("Fence", func(int) { must(longs.Fence(b.ctx)) }, 0, 1)
	must(errors.Join(longs.LockAll(b.ctx), doubles.LockAll(b.ctx)))
	one, many := elem.Slice[int64](b.out[:8]), elem.Slice[float64](b.out[:size.MiB])
	b.measure("PutFlush", func(int) {
		if b.rank == 0 {
			must(longs.Put(b.ctx, one, 1, 0))
			must(longs.Flush(b.ctx, 1))
		}
	}, 8, 1)
	b.measure("FetchAdd", func(int) {
		if b.rank == 0 {
			got(rma.FetchAndOp(b.ctx, longs, 1, 1, 0, comm.Sum))
			must(longs.Flush(b.ctx, 1))
		}
	}, 8, 1)
	b.measure("Accumulate", func(int) {
		if b.rank == 0 {
			must(rma.Accumulate(b.ctx, doubles, many, 1, 0, comm.Sum))
			must(doubles.Flush(b.ctx, 1))
		}
	}, size.MiB, 1)
	must(errors.Join(longs.UnlockAll(b.ctx), doubles.UnlockAll(b.ctx), longs.Free(b.ctx), doubles.Free(b.ctx)))
}

// sharedArrays times the first cycle, in which the kernel must find new memory, and separately the median of three more
// cycles.
func (b *bench) sharedArrays() {
	var took [4]time.Duration
	for i := range took {
		b.barrier(0)
		start := time.Now()
		b.sharedArray(700 * size.MiB)
		took[i] = time.Since(start)
	}
	slices.Sort(took[1:])
	b.print("SharedArray/first", float64(took[0]))
	b.print("SharedArray/again", float64(took[2]))
}

// sharedArray has rank 0 own the array and fill it; then every rank reads each page.
func (b *bench) sharedArray(bytes int) {
	if b.rank != 0 {
		bytes = 0
	}
	w := got(win.AllocateShared[byte](b.ctx, b.world, bytes))
	for rest := w.Local(); len(rest) > 0; { // Go has no memset
		rest = rest[copy(rest, b.out[:256*size.KiB]):]
	}
	must(w.Fence(b.ctx))
	all := got(w.Query(0))
	for i := 0; i < len(all); i += 4 * size.KiB {
		if all[i] != 1 {
			panic("the array is not filled")
		}
	}
	must(w.Free(b.ctx))
}

// flood has every worker send count messages of 2 KiB. Rank 0 receives from one worker at a time.
func (b *bench) flood(count int) {
	b.barrier(0)
	start := time.Now()
	for worker := 1; worker < b.world.Size(); worker++ {
		for range count {
			switch b.rank {
			case 0:
				got(comm.Recv(b.ctx, b.world, b.in[:2*size.KiB], worker, 0))
			case worker:
				must(comm.Send(b.ctx, b.world, b.out[:2*size.KiB], 0, 0))
			}
		}
	}
	b.print("Flood", float64(time.Since(start))/float64(count*(b.world.Size()-1)))
}

// scale prints the time of a barrier, and then what the job needs for each rank, its launcher included.
func (b *bench) scale() {
	b.measure("Barrier", b.barrier, 0, 1)
	if b.rank == 0 {
		job := got(accounting.Self())
		if job.Need == nil {
			fmt.Fprintln(os.Stderr, "the job's memory cannot be read")
			os.Exit(1)
		}
		fmt.Printf("BenchmarkMemory 1 %d bytes/rank\n", *job.Need/int64(b.world.Size()))
	}
}
