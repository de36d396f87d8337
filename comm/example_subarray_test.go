package comm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/comm"
)

// Each rank sends a column of its matrix to the next rank, which receives it as a plain slice.
func ExampleSendSubarray() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		matrix := []int{
			1, 2, 3, 4,
			5, 6, 7, 8,
			9, 10, 11, 12,
		}
		next, previous := (world.Rank()+1)%world.Size(), (world.Rank()+world.Size()-1)%world.Size()
		received := make([]int, 3)
		receiving := comm.Irecv(world, received, previous, 0)
		column := comm.Subarray{Shape: []int{3, 4}, Start: []int{0, 2}, Size: []int{3, 1}}
		if err := comm.SendSubarray(ctx, world, matrix, column, next, 0); err != nil {
			return err
		}
		_, err := receiving.Wait(ctx)
		fmt.Println(received)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [3 7 11]
}

// Each rank receives four numbers into the lower right corner of its matrix.
func ExampleRecvSubarray() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		next, previous := (world.Rank()+1)%world.Size(), (world.Rank()+world.Size()-1)%world.Size()
		sending := comm.Isend(world, []int{1, 2, 3, 4}, next, 0)
		matrix := make([]int, 3*3)
		corner := comm.Subarray{Shape: []int{3, 3}, Start: []int{1, 1}, Size: []int{2, 2}}
		if _, err := comm.RecvSubarray(ctx, world, matrix, corner, previous, 0); err != nil {
			return err
		}
		fmt.Println(matrix[:3], matrix[3:6], matrix[6:])
		_, err := sending.Wait(ctx)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 0 0] [0 1 2] [0 3 4]
}
