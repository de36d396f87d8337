// Package smoketest has three small programs that show whether a launcher has formed one job of its ranks,
// and whether the launcher ends that job.
package smoketest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// Programs returns these, for harness.Main:
//
//	census     every rank prints the line that Census returns
//	abort N    rank N aborts, while the others take no notice of it
//	hold       every rank prints "pid PID" once all have joined, and stays
func Programs() harness.Programs {
	return harness.Programs{"census": asRank(census), "abort": asRank(abort), "hold": asRank(hold)}
}

func asRank(program func(context.Context, *comm.Comm, []string) error) func([]string) error {
	return func(args []string) error {
		return comm.Run(func(ctx context.Context, world *comm.Comm) error { return program(ctx, world, args) })
	}
}

const censusLine = "%d ranks add up to %d, %d on this node\n"

// Census returns what a rank of census prints in a job of that size, with so many ranks on its node.
func Census(size, onNode int) string { return fmt.Sprintf(censusLine, size, size*(size-1)/2, onNode) }

func census(ctx context.Context, world *comm.Comm, _ []string) error {
	sum := []int{world.Rank()}
	if err := comm.Allreduce(ctx, world, sum, sum, comm.Sum); err != nil {
		return err
	}
	node, err := world.SplitShared(ctx)
	if err != nil {
		return err
	}
	fmt.Printf(censusLine, world.Size(), sum[0], node.Size())
	return nil
}

// forever is longer than any test waits, so a test passes only if the launcher ends a rank that sleeps this long.
const forever = 2 * harness.Timeout

func abort(ctx context.Context, world *comm.Comm, args []string) error {
	if err := world.Barrier(ctx); err != nil {
		return err
	}
	if strconv.Itoa(world.Rank()) == args[0] {
		world.Abort(errors.New("on purpose"))
	}
	time.Sleep(forever)
	return nil
}

func hold(ctx context.Context, world *comm.Comm, _ []string) error {
	if err := world.Barrier(ctx); err != nil {
		return err
	}
	fmt.Println("pid", os.Getpid())
	time.Sleep(forever)
	return nil
}
