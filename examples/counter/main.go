// Counter shares out uneven work through a counter, and collects the results in a histogram that is spread over the
// ranks. No rank is a master: each takes the next batch of numbers when it is ready, counts their Collatz steps,
// and adds to the bins wherever they lie.
//
//	launch -n 4 counter -below 3000000
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

const (
	batch    = 10_000
	bins     = 16
	binWidth = 25 // steps; the last bin takes all the rest
)

func main() {
	below := flag.Int64("below", 3_000_000, "count the steps of the numbers below `N`")
	flag.Parse()
	if err := comm.Run(func(ctx context.Context, world *comm.Comm) error { return run(ctx, world, *below) }); err != nil {
		fmt.Fprintln(os.Stderr, "counter:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, world *comm.Comm, below int64) error {
	// Each rank's part of the window holds its share of the bins, and one more element. On rank 0, that element is the
	// counter.
	share := (bins + world.Size() - 1) / world.Size()
	window, err := rma.Allocate[int64](ctx, world, share+1)
	if err != nil {
		return err
	}
	defer window.Close()

	if err := window.LockAll(ctx); err != nil {
		return err
	}
	batches, err := work(ctx, window, share, below)
	if err != nil {
		return err
	}
	if err := window.UnlockAll(ctx); err != nil {
		return err
	}

	// The fence waits for everybody's work, and opens an epoch in which rank 0 can read.
	if err := window.Fence(ctx); err != nil {
		return err
	}
	histogram := make([]int64, share*world.Size())
	for owner := 0; owner < world.Size() && world.Rank() == 0; owner++ {
		if err := window.Get(ctx, histogram[owner*share:][:share], owner, 0); err != nil {
			return err
		}
	}
	batchesByRank := make([]int, world.Size())
	if err := comm.Gather(ctx, world, []int{batches}, batchesByRank, 0); err != nil {
		return err
	}
	if world.Rank() == 0 {
		show(histogram[:bins], batchesByRank)
	}
	return window.Free(ctx)
}

// work takes batches from the counter until none are left, and returns how many this rank took.
func work(ctx context.Context, window *rma.Window[int64], share int, below int64) (int, error) {
	for batches := 0; ; batches++ {
		first, err := rma.FetchAndOp(ctx, window, batch, 0, share, comm.Sum)
		if err != nil || first >= below {
			return batches, err
		}
		var counts [bins]int64
		for n := max(first, 1); n < min(first+batch, below); n++ {
			counts[min(steps(n)/binWidth, bins-1)]++
		}
		for from := 0; from < bins; from += share {
			if err := rma.Accumulate(ctx, window, counts[from:min(from+share, bins)], from/share, 0, comm.Sum); err != nil {
				return batches, err
			}
		}
	}
}

// steps returns the number of Collatz steps from n to 1.
func steps(n int64) (count int) {
	for ; n != 1; count++ {
		if n%2 == 0 {
			n /= 2
		} else {
			n = 3*n + 1
		}
	}
	return count
}

func show(histogram []int64, batchesByRank []int) {
	const widest = 40
	fmt.Println("Batches by rank:", batchesByRank)
	fmt.Println("Steps    Numbers")
	for bin, count := range histogram {
		bar := strings.Repeat("#", int(count*widest/max(slices.Max(histogram), 1)))
		fmt.Println(strings.TrimRight(fmt.Sprintf("%4d+ %10d %s", bin*binWidth, count, bar), " "))
	}
}
