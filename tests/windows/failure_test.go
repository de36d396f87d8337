package windows

import (
	"context"
	"errors"
	"math"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

func tryAllocate[T any](r rank, localLen int, opts ...win.Option) error {
	w, err := win.AllocateShared[T](r.ctx, r.world, localLen, opts...)
	if err == nil {
		harness.Check(r, w.Close())
	}
	return err
}

func TestBadRequestOnOneRankFailsOnAll(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		r.wantFailure(tryAllocate[int64](r, on(r, 1, -5, 8)), 1, "rank 1", "-5 is negative")
		r.wantFailure(tryAllocate[int64](r, on(r, 2, math.MaxInt/4, 8)), 2, "rank 2", "too many")
		r.wantFailure(tryAllocate[struct{ Name string }](r, 8), 0, "Name", "pointer")
		r.wantFailure(on(r, 1, tryAllocate[*int], tryAllocate[int])(r, 8), 1, "pointer")
		r.wantFailure(on(r, 2, tryAllocate[float64], tryAllocate[int64])(r, 8), 2, "element type")
		r.wantFailure(tryAllocate[byte](r, 8, on(r, 1, win.Lazy(), win.Noncontiguous())), 1, "options")
		r.wantFailure(tryAllocate[byte](r, 8, win.Align(on(r, 2, 96, 64))), 2, "96", "power of two")
		r.wantFailure(tryAllocate[byte](r, 8, win.Lazy(), win.RequireHugePages()), 0, "lazy")
		r.wantFailure(tryAllocate[byte](r, 8, win.ShmOpen("a/b")), 0, `"a/b"`)
	})
}

func TestWindowLargerThanMemoryIsAnError(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		err := tryAllocate[byte](r, on(r, 1, 16*size.TiB, 0))
		if !errors.Is(err, syscall.ENOMEM) {
			r.Errorf("%v is not ENOMEM", err)
		}
		r.wantFailure(err, 0, "not enough memory", "16 TiB")

		wantError(r.T, tryAllocate[byte](r, shm.MaxSize, win.Lazy()), "128 TiB", "at most 64 TiB")
		r.wantRecovery()
	})
}

// withLittleAddressSpace runs fn where a mapping of 64 GiB fails, and the Go heap can still grow.
func withLittleAddressSpace(t *testing.T, fn func()) {
	self, err := procfs.Self()
	harness.Check(t, err)
	status, err := self.NewStatus()
	harness.Check(t, err)
	limited(t, syscall.RLIMIT_AS, status.VmSize+8*size.GiB, fn)
}

func TestMappingThatFailsOnOneRankFailsOnAll(t *testing.T) {
	onRanks(t, 4, func(r rank) {
		var err error
		try := func() { err = tryAllocate[byte](r, 16*size.GiB, win.Lazy()) }
		if r.me == 2 {
			withLittleAddressSpace(r.T, try)
		} else {
			try()
		}
		r.wantFailure(err, 2, "rank 2", "64 GiB", "ulimit -v")
	})
}

func TestTooFewDescriptorsOnOneRankFailsOnAll(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		r.wantRecovery() // makes the connections between the ranks, which take descriptors too
		r.wantFailure(tryAllocate[byte](r, -1), 0, "negative")
		// The other ranks need the segment, and a path to it or a connection. The owner needs the segment, and for an empty
		// window, which it hands over by an offer, also a listener and a connection.
		for _, c := range []struct{ length, failedRank, needed int }{{8, 0, 1}, {8, 1, 2}, {0, 0, 3}, {0, 1, 2}} {
			for spare := range c.needed {
				var err error
				try := func() { err = tryAllocate[byte](r, c.length) }
				if r.me == c.failedRank {
					withSpareDescriptors(r.T, spare, try)
				} else {
					try()
				}
				r.wantFailure(err, c.failedRank, "too many open files")
			}
		}
	})
}

func TestRankThatGivesUpDoesNotLeaveTheOthersWaiting(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		_, err := win.LoadOnce(ctx, r.world, 8, func([]byte) error {
			cancel()
			return ctx.Err()
		})
		_, left := errors.AsType[*comm.RankLeftError](err)
		if !on(r, 0, errors.Is(err, context.Canceled), left) {
			r.Errorf("got %v", err)
		}
		r.wantRecovery()
	})
}
