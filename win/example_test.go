package win_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/win"
)

func ExampleLoadOnce() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		squares, err := win.LoadOnce(ctx, world, 5, func(table []int) error {
			for i := range table { // runs once on each node
				table[i] = i * i
			}
			return nil
		})
		if err != nil {
			return err
		}
		defer squares.Close()
		fmt.Println(squares.Data())
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 1 4 9 16]
}

func ExampleAllocateShared() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		node, err := world.SplitShared(ctx)
		if err != nil {
			return err
		}
		defer node.Close()
		window, err := win.AllocateShared[float64](ctx, node, 2)
		if err != nil {
			return err
		}
		defer window.Close()

		window.Local()[1] = float64(node.Rank()) + 0.5
		if err := window.Fence(ctx); err != nil {
			return err
		}
		fmt.Println(window.All()) // two elements for each rank on the node
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0 0.5]
}

func ExampleLoadNamed() {
	table, err := win.LoadNamed(context.Background(), "example-primes-v1", func(_ context.Context, alloc win.Alloc[int32]) error {
		primes, err := alloc(4) // runs only if no process of this user holds the table
		copy(primes, []int32{2, 3, 5, 7})
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	defer table.Close()
	fmt.Println(table.Data())
	// Output: [2 3 5 7]
}

func ExampleShare() {
	type gene struct {
		Name  string
		Bases []byte
	}
	type reference struct {
		Genes  []gene
		ByName win.Map[string, *gene]
	}
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		shared, err := win.Share(ctx, world, func(_ context.Context, a *win.Arena) (*reference, error) {
			bases, err := win.Make[byte](a, 8) // in shared memory from the start
			if err != nil {
				return nil, err
			}
			copy(bases, "ACGTTTGA")
			genes := []gene{{"BRCA1", bases[:5]}, {"TP53", bases[5:]}}
			return &reference{genes, win.MapOf(map[string]*gene{"BRCA1": &genes[0], "TP53": &genes[1]})}, nil
		})
		if err != nil {
			return err
		}
		defer shared.Close()
		found, _ := shared.Value().ByName.Get("TP53")
		fmt.Printf("%s\n", found.Bases)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: TGA
}

func ExampleFollow() {
	ctx := context.Background()
	prices := func(tea int) func(context.Context, *win.Arena) (win.Map[string, int], error) {
		return func(context.Context, *win.Arena) (win.Map[string, int], error) {
			return win.MapOf(map[string]int{"tea": tea}), nil
		}
	}
	live, err := win.Follow(ctx, "example-prices", prices(3)) // builds only if no process of this user follows the name
	if err != nil {
		log.Fatal(err)
	}
	defer live.Close()
	before, releaseBefore := live.Acquire()
	defer releaseBefore()
	if err := live.Replace(ctx, prices(4)); err != nil { // for all the processes
		log.Print(err)
	}
	after, releaseAfter := live.Acquire()
	defer releaseAfter()
	fmt.Println(before.Get("tea"))
	fmt.Println(after.Get("tea"))
	// Output:
	// 3 true
	// 4 true
}

func ExampleMapOf() {
	lengths := win.MapOf(map[string]int{"BRCA1": 81189, "TP53": 19149})
	fmt.Println(lengths.Get("TP53"))
	encoded, _ := json.Marshal(lengths)
	fmt.Println(lengths, string(encoded))
	// Output:
	// 19149 true
	// map[BRCA1:81189 TP53:19149] {"BRCA1":81189,"TP53":19149}
}
