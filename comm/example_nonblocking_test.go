package comm_test

import (
	"context"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// The ranks add up their residuals while they get on with the next step.
func ExampleIallreduce() {
	onRanks(4, func(ctx context.Context, world *comm.Comm) error {
		residual := []float64{0.25}
		summing := comm.Iallreduce(world, residual, residual, comm.Sum)
		// Work that does not touch residual goes here.
		if _, err := summing.Wait(ctx); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Println(residual[0])
		}
		return nil
	})
	// Output: 1
}

// Rank 1 waits for a message and for a timer at once.
func ExampleRequest_done() {
	onRanks(2, func(ctx context.Context, world *comm.Comm) error {
		if world.Rank() == 0 {
			return comm.Send(ctx, world, []int{42}, 1, 0)
		}
		answer := make([]int, 1)
		receiving := comm.Irecv(world, answer, 0, 0)
		select {
		case <-receiving.Done():
		case <-time.After(time.Minute):
			receiving.Cancel()
		}
		if _, err := receiving.Wait(ctx); err != nil {
			return err
		}
		fmt.Println(answer[0])
		return nil
	})
	// Output: 42
}

// Rank 0 handles the other ranks' results in batches, as they come.
func ExampleWaitSome() {
	onRanks(4, func(ctx context.Context, world *comm.Comm) error {
		if world.Rank() != 0 {
			return comm.Send(ctx, world, []int{10 * world.Rank()}, 0, 0)
		}
		results, requests := make([]int, world.Size()), make([]comm.Request, world.Size())
		for rank := 1; rank < world.Size(); rank++ {
			requests[rank] = comm.Irecv(world, results[rank:rank+1], rank, 0)
		}
		total := 0
		for {
			ranks, err := comm.WaitSome(ctx, requests)
			if err != nil {
				return err
			}
			if len(ranks) == 0 {
				fmt.Println(total)
				return nil
			}
			for _, rank := range ranks {
				total += results[rank]
			}
		}
	})
	// Output: 60
}
