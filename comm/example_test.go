package comm_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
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

// onRanks stands in for launch and comm.Run, so that the examples have several ranks.
func onRanks(n int, fn func(context.Context, *comm.Comm) error) {
	if err := errors.Join(commtest.Job{Ranks: n}.Errors(context.Background(), fn)...); err != nil {
		log.Fatal(err)
	}
}

// Rank 1 copies the message straight from rank 0's buffer.
func ExampleAlloc() {
	onRanks(2, func(ctx context.Context, world *comm.Comm) error {
		buffer, err := comm.Alloc[float64](world, 100_000)
		if err != nil {
			return err
		}
		defer buffer.Close()
		field := buffer.Data()
		if world.Rank() == 0 {
			field[50_000] = 2.5
			return comm.Send(ctx, world, field[50_000:], 1, 0)
		}
		status, err := comm.Recv(ctx, world, field, 0, 0)
		fmt.Println(status.Count, "elements, the first of which is", field[0])
		return err
	})
	// Output: 50000 elements, the first of which is 2.5
}

func ExampleSend() {
	onRanks(2, func(ctx context.Context, world *comm.Comm) error {
		const tag = 7
		if world.Rank() == 0 {
			return comm.Send(ctx, world, []float64{1.5, 2.5}, 1, tag)
		}
		buf := make([]float64, 10)
		status, err := comm.Recv(ctx, world, buf, 0, tag)
		fmt.Println(buf[:status.Count])
		return err
	})
	// Output: [1.5 2.5]
}

// A halo exchange: each rank swaps the cells at its edges with the ranks to its left and right.
func ExampleWaitAll() {
	onRanks(3, func(ctx context.Context, world *comm.Comm) error {
		left, right := (world.Rank()+world.Size()-1)%world.Size(), (world.Rank()+1)%world.Size()
		cells := []int{0, 10 * world.Rank(), 10*world.Rank() + 1, 0}
		err := comm.WaitAll(ctx, []comm.Request{
			comm.Irecv(world, cells[0:1], left, 0), comm.Isend(world, cells[2:3], right, 0),
			comm.Irecv(world, cells[3:4], right, 1), comm.Isend(world, cells[1:2], left, 1),
		})
		if world.Rank() == 1 {
			fmt.Println(cells)
		}
		return err
	})
	// Output: [1 10 11 20]
}

func ExampleBcast() {
	onRanks(3, func(ctx context.Context, world *comm.Comm) error {
		type parameters struct {
			Steps int
			Rate  float64
		}
		p := make([]parameters, 1)
		if world.Rank() == 0 {
			p[0] = parameters{Steps: 100, Rate: 0.25}
		}
		err := comm.Bcast(ctx, world, p, 0)
		if world.Rank() == 2 {
			fmt.Printf("%+v\n", p[0])
		}
		return err
	})
	// Output: {Steps:100 Rate:0.25}
}

// The root first gathers the lengths, and then the parts.
func ExampleGatherv() {
	onRanks(3, func(ctx context.Context, world *comm.Comm) error {
		word := []byte([]string{"one ", "copy ", "each"}[world.Rank()])
		counts := make([]int, world.Size())
		if err := comm.Gather(ctx, world, []int{len(word)}, counts, 0); err != nil {
			return err
		}
		total := 0
		for _, count := range counts {
			total += count
		}
		text := make([]byte, total)
		err := comm.Gatherv(ctx, world, word, text, counts, 0)
		if world.Rank() == 0 {
			fmt.Println(counts, string(text))
		}
		return err
	})
	// Output: [4 5 4] one copy each
}

// Each rank finds where its records start in a common file.
func ExampleExscan() {
	onRanks(3, func(ctx context.Context, world *comm.Comm) error {
		records, offset := []int{100 + world.Rank()}, []int{0}
		err := comm.Exscan(ctx, world, records, offset, comm.Sum)
		if world.Rank() == 2 {
			fmt.Println(offset[0])
		}
		return err
	})
	// Output: 201
}

func ExampleAllreduceFunc() {
	onRanks(3, func(ctx context.Context, world *comm.Comm) error {
		best := []comm.ValueIndex[float64]{{Value: []float64{0.7, 0.2, 0.4}[world.Rank()], Index: world.Rank()}}
		err := comm.AllreduceFunc(ctx, world, best, best, comm.MinLoc)
		if world.Rank() == 0 {
			fmt.Printf("rank %d has the least, %g\n", best[0].Index, best[0].Value)
		}
		return err
	})
	// Output: rank 1 has the least, 0.2
}

func ExampleComm_Split() {
	onRanks(6, func(ctx context.Context, world *comm.Comm) error {
		row, err := world.Split(ctx, world.Rank()/3, 0)
		if err != nil {
			return err
		}
		defer row.Close()
		members := make([]int, row.Size())
		err = comm.Allgather(ctx, row, []int{world.Rank()}, members)
		if world.Rank() == 4 {
			fmt.Println("rank", row.Rank(), "of", members)
		}
		return err
	})
	// Output: rank 1 of [3 4 5]
}
