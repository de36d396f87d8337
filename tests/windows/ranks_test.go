package windows

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// rankVariable tells a test that it has been started again, as a rank.
const rankVariable = "ONECOPY_TEST_RANK"

// rank is one process of a test's job.
type rank struct {
	*testing.T
	ctx   context.Context
	world *comm.Comm
	me    int
}

// onRanks runs body on n ranks, by launching the calling test n times. It must be all that the test does.
func onRanks(t *testing.T, n int, body func(r rank)) {
	t.Helper()
	if os.Getenv(rankVariable) == "" {
		self, err := os.Executable()
		harness.Check(t, err)
		job := harness.Start(t, harness.Launch(t, n, []string{self, "-test.v", "-test.run", "^" + t.Name() + "$"}),
			rankVariable+"=yes", "TMPDIR="+t.TempDir())
		job.AwaitOutput("--- PASS: "+t.Name(), n)
		if result := job.Wait(); result.Code != 0 {
			t.Fatalf("the job ended with %+v", result)
		}
		return
	}
	world, err := comm.Init(t.Context())
	harness.Check(t, err)
	defer world.Close()
	body(rank{t, t.Context(), world, world.Rank()})
	harness.Check(t, world.Finalize(t.Context()))
}

// allocate makes a window that is closed, at the latest, when the test ends.
func allocate[T any](r rank, localLen int, opts ...win.Option) *win.Window[T] {
	r.Helper()
	w, err := win.AllocateShared[T](r.ctx, r.world, localLen, opts...)
	harness.Check(r, err)
	r.Cleanup(func() { _ = w.Close() })
	return w
}

func query[T any](r rank, w *win.Window[T], target int) []T {
	r.Helper()
	part, err := w.Query(target)
	harness.Check(r, err)
	return part
}

// on returns special on one rank, and usual on the others.
func on[T any](r rank, which int, special, usual T) T {
	if r.me == which {
		return special
	}
	return usual
}

// wantFailure checks that err blames a rank, that nothing was left behind, and that the next allocation works.
func (r rank) wantFailure(err error, failedRank int, words ...string) {
	r.Helper()
	wantError(r.T, err, words...)
	if blame, ok := errors.AsType[*win.RankError](err); !ok || blame.Rank != failedRank {
		r.Fatalf("got error %v; want it to blame rank %d", err, failedRank)
	}
	r.wantRecovery()
}

func (r rank) wantRecovery() {
	r.Helper()
	if held := heldSegments("self"); len(held) != 0 {
		r.Fatalf("%d segments are left", len(held))
	}
	w := allocate[byte](r, size.MiB/r.world.Size())
	w.Local()[0] = 1
	harness.Check(r, w.Fence(r.ctx))
	if got := query(r, w, (r.me+1)%r.world.Size())[0]; got != 1 {
		r.Fatalf("in the next window, a neighbour's 1 reads %d", got)
	}
	harness.Check(r, w.Free(r.ctx))
}
