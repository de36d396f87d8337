//go:build system

package largemessages

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// retryOnTimeout repeats a call with a short timeout until the call does not time out.
func retryOnTimeout(ctx context.Context, call func(context.Context) error) error {
	for {
		brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		err := call(brief)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

// compute starves the rank's other goroutines for over 3 s: with GOMAXPROCS at 1, each of 400 busy goroutines runs for 10 ms
// or more.
func compute() {
	runtime.GOMAXPROCS(1)
	var stop atomic.Bool
	for range 400 {
		go func() {
			for !stop.Load() {
			}
		}()
	}
	time.Sleep(3500 * time.Millisecond)
	stop.Store(true)
}

// besideBusyRank has rank 1 send, receive and update with timeouts while rank 0 computes.
var besideBusyRank = workload.Define("beside-busy-rank", func(ctx context.Context, world *comm.Comm, _ workload.None) (none workload.None, err error) {
	counter := []int64{0}
	w, err := rma.Create(ctx, world, counter)
	if err != nil {
		return none, err
	}
	out, in := make([]byte, 32*size.MiB), make([]byte, 32*size.MiB)
	var sending comm.Request
	if world.Rank() == 0 {
		sending = comm.Isend(world, out, 1, 0)
	}
	if err := w.Fence(ctx); err != nil {
		return none, err
	}
	if world.Rank() == 0 {
		compute()
		_, recvErr := comm.Recv(ctx, world, in, 1, 0)
		_, sendErr := sending.Wait(ctx)
		err = errors.Join(recvErr, sendErr)
	} else {
		calls := []func(context.Context) error{
			func(ctx context.Context) error { return comm.Send(ctx, world, out, 0, 0) },
			func(ctx context.Context) error {
				_, err := comm.Recv(ctx, world, in, 0, 0)
				return err
			},
			func(ctx context.Context) error {
				_, err := rma.FetchAndOp(ctx, w, 1, 0, 0, comm.Sum)
				return err
			},
		}
		time.Sleep(100 * time.Millisecond) // lets the other rank get busy
		outcomes := make(chan error)
		for _, call := range calls {
			go func() { outcomes <- retryOnTimeout(ctx, call) }()
		}
		for range calls {
			err = errors.Join(err, <-outcomes)
		}
	}
	if err == nil {
		err = w.Free(ctx)
	}
	if err == nil && world.Rank() == 0 && counter[0] != 1 {
		err = fmt.Errorf("one update has added %d", counter[0])
	}
	return none, err
})

func TestATimeoutCutsNothingThatABusyRankWillAnswer(t *testing.T) {
	for _, links := range []workload.Links{workload.Shm, workload.TCP} {
		t.Run(string(links), func(t *testing.T) {
			t.Parallel()
			besideBusyRank.Run(t, workload.Job{Links: links, Ranks: 2}, workload.None{})
		})
	}
}
