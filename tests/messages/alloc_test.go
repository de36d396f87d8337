package messages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
	"github.com/onecopy-hpc/onecopy/win"
)

const buffersName = "onecopy-buffers"

func noise(length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// expectBytes receives a message, which must hold want.
func expectBytes(ctx context.Context, world *comm.Comm, want []byte, src int) error {
	got, _, err := comm.RecvNew[byte](ctx, world, src, 0)
	if err == nil && !bytes.Equal(got, want) {
		err = fmt.Errorf("a message of %d bytes has changed", len(want))
	}
	return err
}

// sharedCopies returns data in a buffer, a window and a table. Every rank has its own, which its peers have not mapped.
func sharedCopies(ctx context.Context, world *comm.Comm, data []byte) ([][]byte, error) {
	alone, err := world.Split(ctx, world.Rank(), 0)
	if err != nil {
		return nil, err
	}
	buffer, bufferErr := comm.Alloc[byte](world, len(data))
	window, windowErr := win.AllocateShared[byte](ctx, alone, len(data))
	table, tableErr := win.LoadOnce(ctx, alone, len(data), func(table []byte) error {
		copy(table, data)
		return nil
	})
	if err := errors.Join(bufferErr, windowErr, tableErr); err != nil {
		return nil, err
	}
	copy(buffer.Data(), data)
	copy(window.Local(), data)
	return [][]byte{buffer.Data(), window.Local(), table.Data()}, nil
}

// stoppedOwner has rank 0 receive from the shared memory of rank 1, which is stopped, and without cross-memory attach.
// Only a copy from a mapping can do that.
var stoppedOwner = workload.Define("stopped-owner", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	data, pid := noise(size.MiB), []int{os.Getpid()}
	copies, err := sharedCopies(ctx, world, data)
	if err := errors.Join(err, forbid(unix.SYS_PROCESS_VM_READV), comm.Bcast(ctx, world, pid, 1)); err != nil {
		return none{}, err
	}
	if world.Rank() == 1 {
		// A message from the heap first shows the sender that cross-memory attach fails.
		err := comm.Send(ctx, world, data, 0, 0)
		var requests []comm.Request
		for i, shared := range copies {
			requests = append(requests, comm.Isend(world, shared[i:], 0, 0))
		}
		return none{}, errors.Join(err, syscall.Kill(pid[0], syscall.SIGSTOP), comm.WaitAll(ctx, requests))
	}
	err = expectBytes(ctx, world, data, 1)
	workload.AwaitStop(pid[0])
	for i := range copies {
		err = errors.Join(err, expectBytes(ctx, world, data[i:], 1))
	}
	return none{}, errors.Join(err, syscall.Kill(pid[0], syscall.SIGCONT))
})

func TestSharedMemoryIsReadWithoutTheKernelOrItsOwner(t *testing.T) {
	t.Parallel()
	stoppedOwner.Run(t, workload.Job{Links: workload.Shm, Ranks: 2}, none{})
}

// unmappableOwner has rank 1 send from shared memory to rank 0, for which some system calls fail.
var unmappableOwner = workload.Define("unmappable-owner", func(ctx context.Context, world *comm.Comm, forbidden []uint32) (none, error) {
	data := noise(5 * size.MiB)
	copies, err := sharedCopies(ctx, world, data)
	if world.Rank() == 0 {
		for _, call := range forbidden {
			err = errors.Join(err, forbid(call))
		}
	}
	for _, shared := range copies {
		for _, length := range []int{40_001, size.MiB, len(data)} {
			if world.Rank() == 1 {
				err = errors.Join(err, comm.Send(ctx, world, shared[:length], 0, 0))
			} else {
				err = errors.Join(err, expectBytes(ctx, world, data[:length], 1))
			}
		}
	}
	return none{}, err
})

func TestMessagesArriveFromSharedMemoryThatCannotBeMapped(t *testing.T) {
	t.Parallel()
	for _, forbidden := range [][]uint32{{unix.SYS_STATX}, {unix.SYS_STATX, unix.SYS_PROCESS_VM_READV}} {
		unmappableOwner.Run(t, workload.Job{Links: workload.Shm, Ranks: 2}, forbidden)
	}
}

// closeWhileSending has rank 1 close a buffer that it is still sending, which is an error of the program.
var closeWhileSending = workload.Define("close-while-sending", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	if world.Rank() == 0 {
		err := world.Barrier(ctx)
		if err == nil {
			_, _, err = comm.RecvNew[byte](ctx, world, 1, 0)
		}
		fmt.Println("the receive reports the death:", workload.IsDeathOf(err, 1))
		return none{}, nil
	}
	_, keptErr := comm.Alloc[byte](world, 1) // keeps the file open
	buffer, err := comm.Alloc[byte](world, size.MiB)
	if err := errors.Join(keptErr, err); err != nil {
		return none{}, err
	}
	sending := comm.Isend(world, buffer.Data(), 0, 0)
	err = errors.Join(buffer.Close(), world.Barrier(ctx))
	return none{}, errors.Join(err, comm.WaitAll(ctx, []comm.Request{sending}))
})

func TestClosingABufferDuringItsSendFailsTheSenderAndDeliversNothing(t *testing.T) {
	t.Parallel()
	got := closeWhileSending.Start(t, workload.Job{Links: workload.Shm, Ranks: 2, KeepGoing: true}, none{}).Wait()
	harness.WantText(t, got.Stdout, "the receive reports the death: true")
	harness.WantText(t, got.Stderr, "use of a buffer from comm.Alloc after Close")
}

const heldBytes = 8 * size.MiB

// holdBuffers has ranks 1 and 2 send a buffer to both of their peers. Rank 1 closes its buffer when rank 0 has read a line.
var holdBuffers = workload.Define("hold-buffers", func(ctx context.Context, world *comm.Comm, _ none) (none, error) {
	buffer, err := comm.Alloc[byte](world, min(world.Rank(), 1)*heldBytes)
	if err != nil {
		return none{}, err
	}
	got := make([]byte, heldBytes)
	for shift := 1; shift <= 2; shift++ {
		if _, err := comm.Sendrecv(ctx, world, buffer.Data(), (world.Rank()+shift)%3, 0, got, (world.Rank()+3-shift)%3, 0); err != nil {
			return none{}, err
		}
	}
	fmt.Println("rank", world.Rank(), "holds as", os.Getpid())
	switch world.Rank() {
	case 0:
		_, _ = os.Stdin.Read(make([]byte, 1))
		err = comm.Send(ctx, world, []byte{}, 1, 0)
	case 1:
		err = errors.Join(expectBytes(ctx, world, nil, 0), buffer.Close())
	}
	if err == nil {
		<-ctx.Done() // until the test ends the job
	}
	return none{}, err
})

// heldBuffers returns a job's segments that hold buffers, and the sum of all its segments.
func heldBuffers(t *testing.T, job *harness.Process) (buffers []accounting.Segment, total int64) {
	sample, err := new(accounting.Collector).Collect(accounting.Tree(job.Pid))
	harness.Check(t, err)
	report := accounting.Derive(sample).Jobs[0]
	return slices.DeleteFunc(report.Segments, func(s accounting.Segment) bool { return s.Name != buffersName }), report.Breakdown.Segments
}

func TestBuffersCountOnceAndGoWithTheirOwners(t *testing.T) {
	t.Parallel()
	job := holdBuffers.Start(t, workload.Job{Links: workload.Shm, Ranks: 3, KeepGoing: true}, none{})
	_, rest, _ := strings.Cut(job.AwaitOutput("holds as", 3), "rank 2 holds as")
	var lastPid int
	_, err := fmt.Sscan(rest, &lastPid)
	harness.Check(t, err)

	buffers, total := heldBuffers(t, job)
	if len(buffers) != 2 || total < 2*heldBytes || total >= 3*heldBytes {
		t.Fatalf("the job has %s in segments, and these hold buffers: %+v", size.Format(total), buffers)
	}
	for _, s := range buffers {
		if len(s.Holders) != 3 || !s.Exact || s.Resident < heldBytes {
			t.Errorf("a buffer that two peers have read is shown as %+v", s)
		}
	}
	remain := func(count int) func() bool {
		return func() bool {
			buffers, _ := heldBuffers(t, job)
			return len(buffers) == count
		}
	}
	harness.Check(t, syscall.Kill(lastPid, syscall.SIGKILL))
	harness.Eventually(t, "the peers have let go of a dead rank's buffer", remain(1))
	fmt.Fprintln(job.Stdin)
	harness.Eventually(t, "the peers have let go of a closed buffer", remain(0))
}
