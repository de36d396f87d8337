// Ours does the work of ../c/peer.c, under the same names, through the public API with default settings.
// Its arguments name the workloads. Rank 0 prints Go benchmark lines.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// bench is one rank's view of a run.
type bench struct {
	ctx     context.Context
	world   *comm.Comm
	rank    int
	out, in []byte
}

func main() {
	workloads := map[string]func(*bench){
		"ping-pong": (*bench).pingPongs, "stream": (*bench).streams, "small-collectives": (*bench).smallCollectives,
		"large-allreduce": (*bench).largeAllreduce, "one-sided": (*bench).oneSided, "shared-array": (*bench).sharedArrays,
		"shm-floor": (*bench).shmFloor, "tcp-floor": (*bench).tcpFloor, "oversubscribed-floor": (*bench).oversubscribedFloor,
		"scale": (*bench).scale,
	}
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		b := &bench{ctx: ctx, world: world, rank: world.Rank()}
		for _, name := range os.Args[1:] {
			if b.out == nil && name != "scale" {
				b.out, b.in = bytes.Repeat([]byte{1}, 32*size.MiB), bytes.Repeat([]byte{1}, 32*size.MiB)
			}
			if count, ok := strings.CutPrefix(name, "flood="); ok {
				b.flood(got(strconv.Atoi(count)))
			} else if workload := workloads[name]; workload != nil {
				workload(b)
			} else {
				return fmt.Errorf("unknown workload %s", name)
			}
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
}

// must panics, as MPI's default error handler aborts.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func got[T any](value T, err error) T {
	must(err)
	return value
}

func (b *bench) print(name string, ns float64) {
	if b.rank == 0 {
		fmt.Printf("Benchmark%s 1 %.1f ns/op\n", name, ns)
	}
}

// measure runs step in rounds of at least 10 ms, and prints the median time per operation.
func (b *bench) measure(name string, step func(bytes int), bytes, opsPerStep int) {
	const rounds = 7
	var ns []float64
	for n := 1; len(ns) < rounds; {
		must(b.world.Barrier(b.ctx))
		start := time.Now()
		for range n {
			step(bytes)
		}
		took := []time.Duration{time.Since(start)}
		must(comm.Bcast(b.ctx, b.world, took, 0))
		if len(ns) == 0 && took[0] < 10*time.Millisecond {
			n *= 2
		} else {
			ns = append(ns, float64(took[0])/float64(n*opsPerStep))
		}
	}
	slices.Sort(ns)
	b.print(fmt.Sprintf("%s/bytes=%d", name, bytes), ns[rounds/2])
}
