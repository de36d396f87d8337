// Cg solves Poisson's equation in a cube by conjugate gradients. The ranks form a grid of three dimensions, and each has
// a block of the cube. An iteration takes one halo exchange and two Allreduces.
//
//	launch -n 8 cg -size 128
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

const maxSize = 1 << 16

func main() {
	log.SetFlags(0)
	log.SetPrefix("cg: ")
	size := flag.Int("size", 64, "the cube has `N` cells along each edge")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q", flag.Arg(0))
	}
	if *size < 1 || *size > maxSize {
		log.Fatalf("-size is %d, but must be from 1 to %d", *size, maxSize)
	}
	if err := comm.Run(func(ctx context.Context, world *comm.Comm) error { return run(ctx, world, *size) }); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, world *comm.Comm, size int) error {
	s, err := newSolver(ctx, world, size)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := world.Barrier(ctx); err != nil {
		return err
	}
	start := time.Now()
	iterations, err := s.solve(ctx)
	if err != nil {
		return err
	}
	elapsed := time.Since(start)
	mean, err := s.mean(ctx)
	if err == nil && world.Rank() == 0 {
		fmt.Printf("%d x %d x %d cells, %d iterations: mean %.6f in %.3f s\n", size, size, size, iterations, mean, elapsed.Seconds())
	}
	return err
}
