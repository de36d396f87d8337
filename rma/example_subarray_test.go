package rma_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
)

// Each rank's part is a matrix of 2 rows and 3 columns. Each rank writes a plain slice to the last column of the next rank's.
func ExampleWindow_PutSubarray() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		w, err := rma.Allocate[int](ctx, world, 2*3)
		if err != nil {
			return err
		}
		defer w.Close()

		if err := w.Fence(ctx); err != nil {
			return err
		}
		column := comm.Subarray{Shape: []int{2, 3}, Start: []int{0, 2}, Size: []int{2, 1}}
		if err := w.PutSubarray(ctx, []int{7, 8}, comm.Subarray{}, (world.Rank()+1)%world.Size(), 0, column); err != nil {
			return err
		}
		if err := w.Fence(ctx); err != nil {
			return err
		}
		fmt.Println(w.Local()[:3], w.Local()[3:])
		return w.Free(ctx)
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 0 7] [0 0 8]
}
