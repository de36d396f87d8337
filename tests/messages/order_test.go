package messages

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// stuckAfter is how long a test watches an operation that must not finish.
const stuckAfter = 300 * time.Millisecond

// lastFirst has rank 0 ask each sender first for the message that comes after 10,000 others.
var lastFirst = workload.Define("last-first", func(ctx context.Context, world *comm.Comm, blocking bool) (workload.Memory, error) {
	const messages, length, tagMany, tagLast = 10_000, 256, 1, 2
	if world.Rank() != 0 {
		var sends []comm.Request
		for i := range messages {
			message := slices.Repeat([]int{i}, length)
			if !blocking {
				sends = append(sends, comm.Isend(world, message, 0, tagMany))
			} else if err := comm.Send(ctx, world, message, 0, tagMany); err != nil {
				return workload.Memory{}, err
			}
		}
		return workload.Memory{}, comm.WaitAll(ctx, append(sends, comm.Isend[int](world, nil, 0, tagLast)))
	}
	buf, meter := make([]int, length), workload.StartMeter()
	var err error
	for sender := 1; sender < world.Size() && err == nil; sender++ {
		recvLast := func(ctx context.Context) error {
			_, err := comm.Recv(ctx, world, buf, sender, tagLast)
			return err
		}
		if blocking {
			err = workload.TimesOut(ctx, stuckAfter, recvLast)
		} else {
			err = recvLast(ctx)
		}
		for i := 0; i < messages && err == nil; i++ {
			if _, err = comm.Recv(ctx, world, buf, sender, tagMany); err == nil && buf[length-1] != i {
				err = fmt.Errorf("message %d of rank %d came in place of %d", buf[length-1], sender, i)
			}
		}
		if blocking && err == nil {
			err = recvLast(ctx)
		}
	}
	return meter.Read(), err
})

func TestWantingTheLastMessageFirst(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		for _, blocking := range []bool{false, true} {
			checkPeak(t, job, lastFirst.Run(t, withBudget(job, 64*size.KiB), blocking), 64*size.KiB)
		}
	})
}

// sendBeforeRecv has every rank send to the next before it receives, which must stall, and then do both with Sendrecv.
var sendBeforeRecv = workload.Define("send-before-recv", func(ctx context.Context, world *comm.Comm, bytes int) (none, error) {
	next, previous := (world.Rank()+1)%world.Size(), (world.Rank()+world.Size()-1)%world.Size()
	out, in := make([]byte, bytes), make([]byte, bytes)
	err := workload.TimesOut(ctx, stuckAfter, func(ctx context.Context) error { return comm.Send(ctx, world, out, next, 0) })
	if err := errors.Join(err, world.Barrier(ctx)); err != nil {
		return none{}, err
	}
	out[bytes-1] = byte(1 + world.Rank())
	if _, err = comm.Sendrecv(ctx, world, out, next, 0, in, previous, 0); err == nil && in[bytes-1] != byte(1+previous) {
		err = errors.New("got the message that was given up")
	}
	return none{}, err
})

func TestSendsThatFaceEachOtherStallAndSendrecvDoesNot(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		sendBeforeRecv.Run(t, job, size.MiB)
		sendBeforeRecv.Run(t, withBudget(job, 0), 8)
	})
}

// concurrentReceivers has 8 goroutines of rank 0 receive messages of many sizes from any source. It reports how often each
// message arrived.
var concurrentReceivers = workload.Define("concurrent-receivers", func(ctx context.Context, world *comm.Comm, messages int) ([]int, error) {
	message := func(id int) []int32 {
		length := 1 + id*37%500
		if id%100 == 0 {
			length = 50_000 + id
		}
		return slices.Repeat([]int32{int32(id)}, length)
	}
	if world.Rank() != 0 {
		for id := world.Rank() - 1; id < messages; id += world.Size() - 1 {
			if err := comm.Send(ctx, world, message(id), 0, id); err != nil {
				return nil, err
			}
		}
		return nil, nil
	}
	var (
		receivers sync.WaitGroup
		claimed   atomic.Int64
		seen      = make([]int, messages)
	)
	for range 8 {
		receivers.Go(func() {
			for claimed.Add(1) <= int64(messages) {
				got, status, err := comm.RecvNew[int32](ctx, world, comm.AnySource, comm.AnyTag)
				if err != nil || !slices.Equal(got, message(status.Tag)) {
					world.Abort(errors.Join(fmt.Errorf("a damaged message: %+v", status), err))
				}
				seen[status.Tag]++
			}
		})
	}
	receivers.Wait()
	return seen, nil
})

func TestGoroutinesGetEachMessageOnceAndWhole(t *testing.T) {
	onAllLinks(t, 4, func(t *testing.T, job workload.Job) {
		if seen := concurrentReceivers.Run(t, job, 10_000); !slices.Equal(seen, slices.Repeat([]int{1}, 10_000)) {
			t.Errorf("messages came from %d to %d times", slices.Min(seen), slices.Max(seen))
		}
	})
}
