package commtest_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// Four ranks run on two nodes. One fails, and the others go on without it.
// A test in which no rank should fail calls job.Run(t, fn) instead.
func ExampleJob_Errors() {
	job := commtest.Job{Ranks: 4, Nodes: 2}
	errs := job.Errors(context.Background(), func(ctx context.Context, world *comm.Comm) error {
		if world.Rank() == 2 {
			return errors.New("out of disk")
		}
		if _, died := errors.AsType[*comm.RankFailedError](world.Barrier(ctx)); !died {
			return errors.New("the barrier did without rank 2")
		}
		survivors, err := world.Shrink(ctx)
		if err != nil {
			return err
		}
		defer survivors.Close()
		if survivors.Rank() == 0 {
			fmt.Println(survivors.Size(), "ranks go on")
		}
		return nil
	})
	fmt.Println(errs)
	// Output:
	// 3 ranks go on
	// [<nil> <nil> out of disk <nil>]
}
