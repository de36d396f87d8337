package messages

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

var stoppedSender = workload.Define("stopped-sender", func(ctx context.Context, world *comm.Comm, stops int) (none, error) {
	return none{}, stopSender(ctx, world, stops)
})

// stopSender has rank 0 send large messages one at a time. Rank 1 stops rank 0 with SIGSTOP the given number of times,
// and each time calls Iprobe, which must return although rank 0 may be stopped in the middle of a CMA transfer.
func stopSender(ctx context.Context, world *comm.Comm, stops int) error {
	pid := []int{os.Getpid()}
	if err := comm.Bcast(ctx, world, pid, 0); err != nil {
		return err
	}
	stopped := make(chan error, 1)
	if world.Rank() == 1 {
		go func() { stopped <- stopAndProbe(world, pid[0], stops) }()
	}
	numbers := make([]int, 64*size.KiB)
	last := len(numbers) - 1
	for round, done := 1, []int{0}; done[0] == 0; round++ {
		var err error
		if world.Rank() == 0 {
			numbers[0], numbers[last] = round, round
			err = comm.Send(ctx, world, numbers, 1, 0)
		} else {
			_, err = comm.Recv(ctx, world, numbers, 0, 0)
		}
		if err != nil || numbers[0] != round || numbers[last] != round {
			return errors.Join(err, fmt.Errorf("message %d begins with %d and ends with %d", round, numbers[0], numbers[last]))
		}
		done[0] = len(stopped)
		if err := comm.Bcast(ctx, world, done, 1); err != nil {
			return err
		}
	}
	if world.Rank() == 1 {
		return <-stopped
	}
	return nil
}

func stopAndProbe(world *comm.Comm, pid, stops int) error {
	for range stops {
		time.Sleep(time.Millisecond) // lets the messages flow
		stopErr := syscall.Kill(pid, syscall.SIGSTOP)
		time.Sleep(time.Millisecond) // lets the receive get as far as it can
		_, _, err := comm.Iprobe[int](world, 0, 1)
		if err := errors.Join(stopErr, err, syscall.Kill(pid, syscall.SIGCONT)); err != nil {
			return err
		}
	}
	return nil
}

func TestASenderThatIsStoppedInACopyDoesNotBlockItsReceiver(t *testing.T) {
	t.Parallel()
	harness.Succeed(t, harness.Launch(t, 2, harness.Program(string(stoppedSender), "200"), "--bind", "core")) // so that both copy at once
}
