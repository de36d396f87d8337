package launch

import (
	"context"
	"errors"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// longCleanUp is longer than the second that a rank gets after closing its PMI socket, plus the half second after
// SIGTERM.
const longCleanUp = 1600 * time.Millisecond

// failSlowly has rank 2 close a communicator on which the others wait, and then clean up slowly before it prints its
// error. The arguments say which communicator it closes, and how the other ranks end.
func failSlowly(args []string) error {
	ctx := context.Background()
	world, err := comm.Init(ctx)
	if err != nil {
		return err
	}
	if world.Rank() == 2 {
		defer time.Sleep(longCleanUp)
	}
	if args[0] == "lock" {
		return failHoldingALock(ctx, world)
	}
	c := world
	if args[0] == "dup" {
		c, err = world.Dup(ctx)
		if err != nil {
			return err
		}
	}
	defer c.Close()
	if world.Rank() == 2 {
		return errors.New("the real cause")
	}
	err = c.Barrier(ctx)
	switch args[1] {
	case "fatal":
		log.Fatal(err) //nolint:gocritic // as programs do
	case "abort":
		world.Abort(err)
	}
	return errors.Join(err, world.Close())
}

// failHoldingALock has rank 2 close a window while it holds a lock, so the others learn of that from shared memory and
// not from a message.
func failHoldingALock(ctx context.Context, world *comm.Comm) error {
	w, err := rma.Allocate[int](ctx, world, 1)
	if err != nil {
		return err
	}
	if world.Rank() == 2 {
		return errors.Join(w.Lock(ctx, rma.Exclusive, 0), w.Close(), world.Barrier(ctx), errors.New("the real cause"))
	}
	return errors.Join(world.Barrier(ctx), w.Lock(ctx, rma.Exclusive, 0))
}

func TestTheFirstErrorIsPrintedAfterALongCleanUp(t *testing.T) {
	t.Parallel()
	jobs := map[string]*harness.Process{}
	for _, args := range []string{"dup return 1", "dup fatal 3", "dup abort 1", "world return 3", "lock return 1"} {
		words := strings.Fields(args)
		jobs[args] = harness.Start(t, harness.Launch(t, 3, harness.Program("fail-slowly", words...), "--simulate-nodes", words[2]))
	}
	for args, job := range jobs {
		if got := job.Wait(); !strings.Contains(got.Stderr, "the real cause\n") || !strings.HasSuffix(got.Stderr, "launch: rank 2 exited with status 1\n") {
			t.Errorf("%s: %+v", args, got)
		}
	}
}

func TestTheWaitForTheFirstErrorIsBounded(t *testing.T) {
	t.Parallel()
	lingering := append([]string{"sh", "-c", `"$@" || [ $PMI_RANK != 2 ] || exec sleep 300; exit 1`, "sh"}, harness.Program("fail-slowly", "world", "return")...)
	got := harness.Run(t, harness.Launch(t, 3, lingering, "--exit-timeout", "100ms"))
	if !strings.HasSuffix(got.Stderr, "launch: rank 2 left the job without finalizing\n") {
		t.Errorf("%+v", got)
	}
}
