package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// stamp marks both ends of a message with its sender and its number.
func stamp(message []int32, sender, number int) []int32 {
	message[0], message[len(message)-1] = int32(sender), int32(number)
	return message
}

// recvStamped receives a message, and checks that it fills buf and is stamped with the sender and the number.
func recvStamped(ctx context.Context, c *comm.Comm, buf []int32, sender, tag, number int) error {
	status, err := comm.Recv(ctx, c, buf, sender, tag)
	if last := len(buf) - 1; err == nil && (status.Count != len(buf) || buf[0] != int32(sender) || buf[last] != int32(number)) {
		return fmt.Errorf("message %d of rank %d came as message %d of rank %d, with %+v", number, sender, buf[last], buf[0], status)
	}
	return err
}

// Burst is the report of a rank that fell behind.
type Burst struct {
	Memory
	Elapsed time.Duration // without its pauses
}

// FloodParams are the parameters of Flood.
type FloodParams struct {
	Rounds, Messages, Bytes int           // for each sender
	Late, Settle            time.Duration // the receiver's pause before the flood, and its longest wait for memory to be released
}

// Flood has all other ranks send to rank 0, which starts late and, in each round, drains one of them at a time.
var Flood = Define("flood", func(ctx context.Context, world *comm.Comm, p FloodParams) (Burst, error) {
	buf, meter := make([]int32, p.Bytes/4), StartMeter()
	err := world.Barrier(ctx)
	if world.Rank() != 0 {
		for i := 0; i < p.Rounds*p.Messages && err == nil; i++ {
			err = comm.Send(ctx, world, stamp(buf, world.Rank(), i), 0, 0)
		}
		return Burst{}, err
	}
	time.Sleep(p.Late)
	start := time.Now()
	for round := range p.Rounds {
		for sender := 1; sender < world.Size(); sender++ {
			for i := 0; i < p.Messages && err == nil; i++ {
				err = recvStamped(ctx, world, buf, sender, 0, round*p.Messages+i)
			}
		}
	}
	return Burst{Elapsed: time.Since(start), Memory: meter.settle(p.Settle)}, err
})

// Backlog queues the given total number of messages at rank 0. Rank 0 then receives them by source, and reports how long
// that took.
var Backlog = Define("backlog", func(ctx context.Context, world *comm.Comm, messages int) (time.Duration, error) {
	each := messages / (world.Size() - 1)
	var sends []comm.Request
	for i := 0; i < each && world.Rank() != 0; i++ {
		sends = append(sends, comm.Isend(world, stamp(make([]int32, 2), world.Rank(), i), 0, 0))
	}
	err := world.Barrier(ctx)
	buf, start := make([]int32, 2), time.Now()
	for sender := world.Size() - 1; sender > 0 && world.Rank() == 0; sender-- {
		for i := 0; i < each && err == nil; i++ {
			err = recvStamped(ctx, world, buf, sender, 0, i)
		}
	}
	if err != nil {
		return 0, err
	}
	return time.Since(start), comm.WaitAll(ctx, sends)
})

// ReducesParams are the parameters of Reduces.
type ReducesParams struct {
	Count, Bytes int
	Late, Settle time.Duration // the root's pause after the first Reduce, and its longest wait for memory to be released
}

// Reduces loops on Reduce, with a root that falls behind.
var Reduces = Define("reduces", func(ctx context.Context, world *comm.Comm, p ReducesParams) (Burst, error) {
	send, sum, meter := make([]int64, p.Bytes/8), make([]int64, p.Bytes/8), StartMeter()
	root, last, start := world.Rank() == 0, len(send)-1, time.Now()
	for i := range p.Count {
		send[last] = int64(i * (world.Rank() + 1))
		if err := comm.Reduce(ctx, world, send, sum, comm.Sum, 0); err != nil {
			return Burst{}, err
		}
		if want := int64(i * world.Size() * (world.Size() + 1) / 2); root && sum[last] != want {
			return Burst{}, fmt.Errorf("sum %d is %d, want %d", i, sum[last], want)
		}
		if root && i == 0 {
			time.Sleep(p.Late)
		}
	}
	return Burst{Elapsed: time.Since(start) - p.Late, Memory: meter.settle(p.Settle)}, nil
})

// BlockBytes is the size of each message of Blocks.
const BlockBytes = 3296 * 4

// BlocksParams are the parameters of Blocks.
type BlocksParams struct{ Rounds, Blocks int }

// Blocks has each worker send, in each round, a count and then so many blocks.
// Rank 0 takes a count from any source, and then that worker's blocks.
var Blocks = Define("blocks", func(ctx context.Context, world *comm.Comm, p BlocksParams) (Burst, error) {
	const tagCount, tagBlock = 1, 2
	block, count, meter := make([]int32, BlockBytes/4), []int{p.Blocks}, StartMeter()
	err := world.Barrier(ctx)
	if world.Rank() != 0 {
		for i := 0; i < p.Rounds*p.Blocks && err == nil; i++ {
			if i%p.Blocks == 0 {
				err = comm.Send(ctx, world, count, 0, tagCount)
			}
			if err == nil {
				err = comm.Send(ctx, world, stamp(block, world.Rank(), i), 0, tagBlock)
			}
		}
		return Burst{}, err
	}
	received, start := make([]int, world.Size()), time.Now()
	for turn := 0; turn < p.Rounds*(world.Size()-1) && err == nil; turn++ {
		var status comm.Status
		status, err = comm.Recv(ctx, world, count, comm.AnySource, tagCount)
		for i := 0; i < count[0] && err == nil; i++ {
			err = recvStamped(ctx, world, block, status.Source, tagBlock, received[status.Source])
			received[status.Source]++
		}
	}
	return Burst{Elapsed: time.Since(start), Memory: meter.Read()}, err
})
