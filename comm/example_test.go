package comm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/comm"
)

// Started with "launch -n 4", this prints "4 ranks, sum 10". Started alone, it is a job of one.
func Example() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		sum := []int{world.Rank() + 1}
		if err := comm.Allreduce(ctx, world, sum, sum, comm.Sum); err != nil {
			return err
		}
		if world.Rank() == 0 {
			fmt.Printf("%d ranks, sum %d\n", world.Size(), sum[0])
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: 1 ranks, sum 1
}

// Each rank passes a greeting to the next, round a ring.
func ExampleRecvNew() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		next := (world.Rank() + 1) % world.Size()
		sending := comm.Isend(world, []byte("hello"), next, 7)
		text, status, err := comm.RecvNew[byte](ctx, world, comm.AnySource, comm.AnyTag)
		if err != nil {
			return err
		}
		fmt.Printf("%s from rank %d, with tag %d\n", text, status.Source, status.Tag)
		_, err = sending.Wait(ctx)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: hello from rank 0, with tag 7
}
