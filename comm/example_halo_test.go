package comm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/comm"
)

// The ranks form a ring, and each passes its number to the next.
func ExampleGrid_Shift() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		ring, err := comm.NewGrid(ctx, world, []int{0}, []bool{true})
		if err != nil {
			return err
		}
		defer ring.Close()
		src, dst := ring.Shift(0, 1)
		number := []int{world.Rank()}
		if _, err := comm.Sendrecv(ctx, ring.Comm(), number, dst, 0, number, src, 0); err != nil {
			return err
		}
		fmt.Println("the rank at", ring.Coords(), "got", number[0])
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: the rank at [0] got 0
}

// Each rank has 2 x 3 cells of an array whose rows wrap around. In a job of one rank, that rank is its own neighbour.
func ExampleHalo() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		grid, err := comm.NewGrid(ctx, world, []int{0, 0}, []bool{false, true})
		if err != nil {
			return err
		}
		defer grid.Close()
		halo, err := comm.NewHalo[int](grid, []int{4, 5}, 1)
		if err != nil {
			return err
		}
		field := []int{
			0, 0, 0, 0, 0,
			0, 1, 2, 3, 0,
			0, 4, 5, 6, 0,
			0, 0, 0, 0, 0,
		}
		if err := halo.Exchange(ctx, field); err != nil {
			return err
		}
		for row := range 4 {
			fmt.Println(field[5*row:][:5])
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// [0 0 0 0 0]
	// [3 1 2 3 1]
	// [6 4 5 6 4]
	// [0 0 0 0 0]
}
