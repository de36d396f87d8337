package messages

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

func TestBarriersOfAnOversubscribedJob(t *testing.T) {
	onAllLinks(t, 8, func(t *testing.T, job workload.Job) { workload.Barriers.Run(t, job, 300) })
}

// overlap has rank 0 start large transfers with each other rank, and then stay out of the library until they have
// said, through files in a directory, that they are done.
var overlap = workload.Define("overlap", func(ctx context.Context, world *comm.Comm, dir string) (none, error) {
	const length = 8 * size.MiB
	out := slices.Repeat([]byte{7}, length)
	if world.Rank() != 0 {
		errSend := comm.Ssend(ctx, world, out, 0, 0)
		in, _, err := comm.RecvNew[byte](ctx, world, 0, 0)
		if err == nil && !slices.Equal(in, out) {
			err = errors.New("a damaged message")
		}
		_, errDone := os.MkdirTemp(dir, "")
		return none{}, errors.Join(errSend, err, errDone)
	}
	var transfers []comm.Request
	for peer := 1; peer < world.Size(); peer++ {
		transfers = append(transfers, comm.Irecv(world, make([]byte, length), peer, 0), comm.Isend(world, out, peer, 0))
	}
	for done := []string{}; len(done) < world.Size()-1; done, _ = filepath.Glob(dir + "/*") {
		compute(time.Millisecond)
	}
	return none{}, comm.WaitAll(ctx, transfers)
})

// compute keeps a CPU busy.
func compute(duration time.Duration) {
	for start := time.Now(); time.Since(start) < duration; {
		continue
	}
}

func TestTransfersGoOnWhileARankComputes(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) { overlap.Run(t, job, t.TempDir()) })
}

// waitForFinalizedRanks has rank 0 wait for one more message than the others send, with Recv, Probe and WaitAny. It reports
// which of these returned a RankLeftError.
var waitForFinalizedRanks = workload.Define("wait-for-finalized-ranks", func(ctx context.Context, world *comm.Comm, _ none) (outcomes []bool, err error) {
	if world.Rank() > 0 {
		return nil, comm.Send(ctx, world, []int{1}, 0, 0)
	}
	for range world.Size() - 1 {
		if _, err := comm.Recv(ctx, world, []int{0}, comm.AnySource, 0); err != nil {
			return nil, err
		}
	}
	_, recvErr := comm.Recv(ctx, world, []int{0}, comm.AnySource, 0)
	_, probeErr := comm.Probe[int](ctx, world, comm.AnySource, 0)
	open := []comm.Request{comm.Irecv(world, []int{0}, comm.AnySource, 0), comm.Irecv(world, []int{0}, comm.AnySource, 1)}
	_, _, anyErr := comm.WaitAny(ctx, open)
	for _, err := range []error{recvErr, probeErr, anyErr} {
		_, left := errors.AsType[*comm.RankLeftError](err)
		outcomes = append(outcomes, left)
	}
	return outcomes, nil
})

func TestAWildcardFailsOnceAllOtherRanksHaveFinalized(t *testing.T) {
	onAllLinks(t, 6, func(t *testing.T, job workload.Job) {
		if got := waitForFinalizedRanks.Run(t, job, none{}); !slices.Equal(got, []bool{true, true, true}) {
			t.Errorf("whether Recv, Probe and WaitAny gave a RankLeftError: %v", got)
		}
	})
}
