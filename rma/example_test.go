package rma_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// Each rank draws a number from a counter on rank 0, which takes no part.
func Example() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		counter, err := rma.Allocate[int64](ctx, world, 1)
		if err != nil {
			return err
		}
		defer counter.Close()

		if err := counter.Lock(ctx, rma.Shared, 0); err != nil {
			return err
		}
		ticket, err := rma.FetchAndOp(ctx, counter, 1, 0, 0, comm.Sum)
		if err != nil {
			return err
		}
		if err := counter.Unlock(ctx, 0); err != nil {
			return err
		}
		fmt.Println("ticket", ticket)
		return counter.Free(ctx)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: ticket 0
}
