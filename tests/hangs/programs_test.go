// Package hangs tests that shmtop ranks and launch --timeout explain a deadlock of real processes,
// and that they report no deadlock for a job that can still finish.
package hangs

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestMain(m *testing.M) {
	programs := harness.Programs{}
	for name, body := range map[string]func(context.Context, *comm.Comm, int) error{
		"send-first": sendFirst, "sendrecv": sendrecv, "last-first": lastFirst, "odd-one": oddOne, "any-source": anySource,
		"value-cycle":      valueCycle,
		"wrong-column-tag": wrongColumnTag,
		"skip-exchange":    skipExchange,
		"half-subset":      halfSubset,
		"open-barrier":     openBarrier,
	} {
		programs[name] = func(args []string) error {
			n, err := strconv.Atoi(args[0])
			if err != nil {
				return err
			}
			return comm.Run(func(ctx context.Context, world *comm.Comm) error {
				fmt.Println("joined")
				return body(ctx, world, n)
			})
		}
	}
	harness.Main(m, programs)
}

// sendFirst has two ranks both Send before they Recv, which deadlocks unless the messages are buffered.
func sendFirst(ctx context.Context, world *comm.Comm, bytes int) error {
	buf, other := make([]byte, bytes), 1-world.Rank()
	if err := comm.Send(ctx, world, buf, other, 5); err != nil {
		return err
	}
	_, err := comm.Recv(ctx, world, buf, other, 5)
	return err
}

func sendrecv(ctx context.Context, world *comm.Comm, bytes int) error {
	other := 1 - world.Rank()
	_, err := comm.Sendrecv(ctx, world, make([]byte, bytes), other, 5, make([]byte, bytes), other, 5)
	return err
}

// lastFirst sends 10,000 messages on tag 1 and then one on tag 2, which is received first.
func lastFirst(ctx context.Context, world *comm.Comm, blocking int) (err error) {
	const count = 10_000
	buf := make([]byte, 64)
	var requests []comm.Request
	for i := 0; i <= count && err == nil; i++ {
		switch {
		case world.Rank() == 1:
			_, err = comm.Recv(ctx, world, buf, 0, 2-min(i, 1))
		case blocking == 1:
			err = comm.Send(ctx, world, buf, 1, 1+i/count)
		default:
			requests = append(requests, comm.Isend(world, buf, 1, 1+i/count))
		}
	}
	if err != nil {
		return err
	}
	return comm.WaitAll(ctx, requests)
}

// oddOne deadlocks: one rank waits in Recv, and all the others in Barrier.
func oddOne(ctx context.Context, world *comm.Comm, odd int) error {
	if world.Rank() != odd {
		return world.Barrier(ctx)
	}
	_, err := comm.Recv(ctx, world, make([]byte, 8), 0, 7)
	return err
}

// openBarrier deadlocks: one rank selects on a receive, and all the others wait for an Ibarrier.
func openBarrier(ctx context.Context, world *comm.Comm, odd int) error {
	if world.Rank() != odd {
		_, err := world.Ibarrier().Wait(ctx)
		return err
	}
	<-comm.Irecv(world, make([]byte, 8), 0, 7).Done()
	return nil
}

// anySource has ranks 1 and 2 wait for each other, until rank 0 has read its input and sends to rank 1.
func anySource(ctx context.Context, world *comm.Comm, tag int) (err error) {
	switch world.Rank() {
	case 0:
		_, err = io.Copy(io.Discard, os.Stdin)
	case 1:
		_, err = comm.Recv(ctx, world, []byte{}, comm.AnySource, tag)
	case 2:
		_, err = comm.Recv(ctx, world, []byte{}, 1, tag)
		return err
	}
	if err != nil {
		return err
	}
	return comm.Send(ctx, world, []byte{}, world.Rank()+1, tag)
}

// halfSubset deadlocks: rank 0 makes a subset with rank 1, which probes for a message instead.
func halfSubset(ctx context.Context, world *comm.Comm, tag int) (err error) {
	if world.Rank() == 0 {
		_, err = world.Subset(ctx, []int{0, 1})
	} else {
		_, err = world.ProbeAny(ctx, 0, tag)
	}
	return err
}
