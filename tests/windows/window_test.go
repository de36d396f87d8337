package windows

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

func TestPartsAreZeroedContiguousAndMayBeEmpty(t *testing.T) {
	onRanks(t, 4, func(r rank) {
		lengths, offsets := []int{0, 24, 0, 8}, []int{0, 0, 24, 24}
		w := allocate[byte](r, lengths[r.me])
		if all := w.All(); !slices.Equal(all, make([]byte, 32)) || cap(all) != 32 {
			r.Fatalf("the new window is %v, with capacity %d", all, cap(all))
		}
		harness.Check(r, w.Fence(r.ctx))
		for i := range w.Local() {
			w.Local()[i] = byte(r.me)
		}
		harness.Check(r, w.Fence(r.ctx))
		for target, length := range lengths {
			part := query(r, w, target)
			offset, err := w.Offset(target)
			if err != nil || offset != offsets[target] || cap(part) != length || !slices.Equal(part, slices.Repeat([]byte{byte(target)}, length)) {
				r.Errorf("rank %d has %v at offset %d, with capacity %d (%v)", target, part, offset, cap(part), err)
			}
			if length > 0 && &part[0] != &w.All()[offset] {
				r.Errorf("the part of rank %d is not where its offset says", target)
			}
		}
		for _, target := range []int{-1, 4, comm.AnySource} {
			_, err := w.Query(target)
			wantError(r.T, err, fmt.Sprint("no rank ", target))
		}
		harness.Check(r, w.Free(r.ctx))
	})
}

func TestEmptyWindowAllocatesAndFrees(t *testing.T) {
	onRanks(t, 2, func(r rank) {
		for _, opts := range [][]win.Option{nil, {win.Lazy()}, {win.Interleave()}, {win.RequireHugePages()}} {
			w := allocate[float64](r, 0, opts...)
			if n := len(w.Local()) + len(w.All()) + len(query(r, w, 1)) + len(query(r, w, comm.ProcNull)); n != 0 {
				r.Errorf("it has %d elements", n)
			}
			harness.Check(r, w.Free(r.ctx))
		}
	})
}

func TestNullRankGivesTheFirstPartThatIsNotEmpty(t *testing.T) {
	for name, test := range map[string]struct {
		lengths []int
		first   int
	}{"alone": {[]int{1024}, 0}, "four": {[]int{0, 0, 64, 8}, 2}} {
		t.Run(name, func(t *testing.T) {
			onRanks(t, len(test.lengths), func(r rank) {
				w := allocate[byte](r, test.lengths[r.me])
				if part := query(r, w, comm.ProcNull); len(part) != test.lengths[test.first] || &part[0] != &query(r, w, test.first)[0] {
					r.Errorf("got a part of %d bytes that is not rank %d's", len(part), test.first)
				}
			})
		})
	}
}

func TestNoncontiguousPartsAreAlignedInEveryProcess(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		lengths := []int{1, 3, 4097}
		for _, alignment := range []int{128, os.Getpagesize(), shm.HugePageSize / 4} {
			option := win.Align(alignment)
			if alignment == os.Getpagesize() {
				option = win.Noncontiguous()
			}
			w := allocate[byte](r, lengths[r.me], option)
			w.Local()[lengths[r.me]-1] = 7
			harness.Check(r, w.Fence(r.ctx))
			for target, length := range lengths {
				if part := query(r, w, target); elem.Address(part)%uintptr(alignment) != 0 || len(part) != length || part[length-1] != 7 {
					r.Errorf("aligned to %d, rank %d has %d bytes at %p", alignment, target, len(part), part)
				}
			}
			if w.All() != nil {
				r.Error("All shows the gaps")
			}
		}
	})
}

func TestLazyWindowBeyond32BitsTakesOnlyWhatIsTouched(t *testing.T) {
	onRanks(t, 4, func(r rank) {
		w := allocate[byte](r, 2*size.GiB, win.Lazy(), win.NoHugePages())
		all := w.All()
		if r.me == 0 {
			all[1<<31], all[1<<32+8] = 1, 2
		}
		harness.Check(r, w.Fence(r.ctx))
		if len(all) != 8*size.GiB || query(r, w, 1)[0] != 1 || query(r, w, 2)[8] != 2 || all[8] != 0 {
			r.Errorf("of %d bytes, those stored read %d and %d, and another %d", len(all), all[1<<31], all[1<<32+8], all[8])
		}
		if resident := onlySegment(r.T, "self").Blocks * 512; resident >= 10*size.MiB {
			r.Errorf("%d bytes are resident", resident)
		}
	})
}

// Reserving maps the pages too, so a rank's resident shared memory shows how much it reserved.
func TestEachRankReservesItsOwnPart(t *testing.T) {
	onRanks(t, 2, func(r rank) {
		mapped := func() int {
			self, err := procfs.Self()
			harness.Check(r, err)
			status, err := self.NewStatus()
			harness.Check(r, err)
			return int(status.RssShmem)
		}
		before, length := mapped(), on(r, 0, 16*size.MiB, 48*size.MiB)
		allocate[byte](r, length)
		if resident := onlySegment(r.T, "self").Blocks * 512; resident != 64*size.MiB {
			r.Errorf("%d bytes are reserved", resident)
		}
		populates := unix.Madvise(nil, unix.MADV_POPULATE_WRITE) == nil // from Linux 5.14 on
		if grown := mapped() - before; grown > length+4*size.MiB || populates && grown < length-4*size.MiB {
			r.Errorf("this rank reserved %d bytes for a part of %d", grown, length)
		}
	})
}

func TestWindowReportsThePageSizeItGot(t *testing.T) {
	onRanks(t, 2, func(r rank) {
		preferred := os.Getpagesize()
		if shm.HasTransparentHugePages() {
			preferred = shm.HugePageSize
		}
		if got := allocate[byte](r, 4*shm.HugePageSize+1).PageSize(); got != preferred {
			r.Errorf("by default the page size is %d, not %d", got, preferred)
		}
		if got := allocate[byte](r, 4*shm.HugePageSize, win.NoHugePages()).PageSize(); got != os.Getpagesize() {
			r.Errorf("without huge pages the page size is %d", got)
		}
	})
}

func TestFenceLeavesNoStaleReads(t *testing.T) {
	onRanks(t, 4, func(r rank) {
		// Two slots take turns, so that the next round's store cannot race with this round's loads.
		w := allocate[int](r, on(r, 0, 2, 0))
		slots := w.All()
		for round := 1; round <= 100_000; round++ {
			if r.me == 0 {
				slots[round%2] = round
			}
			harness.Check(r, w.Fence(r.ctx))
			if got := slots[round%2]; got != round {
				r.Fatalf("round %d read %d", round, got)
			}
		}
	})
}

func TestWindowOutlivesTheRanksThatCloseIt(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		w := allocate[int64](r, 1)
		stale := w.Local()
		stale[0] = 42
		if r.me < 2 {
			harness.Check(r, errors.Join(w.Close(), w.Close()))
			_, err := w.Query(0)
			if !errors.Is(err, win.ErrClosed) || !errors.Is(w.Fence(r.ctx), win.ErrClosed) || w.Local() != nil || !storeFaults(stale) {
				r.Error("a closed window can still be used")
			}
		}
		harness.Check(r, r.world.Barrier(r.ctx))
		if r.me == 2 && !slices.Equal(w.All(), []int64{42, 42, 42}) {
			r.Errorf("the last holder reads %v", w.All())
		}
		if r.me == 2 {
			harness.Check(r, w.Free(r.ctx))
		}
	})
}

func TestRanksOfOneMachineShareOneCopy(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		node, err := r.world.SplitShared(r.ctx)
		harness.Check(r, err)
		defer node.Close()
		w, err := win.AllocateShared[byte](r.ctx, node, 1)
		harness.Check(r, err)
		defer w.Close()
		inodes := make([]uint64, 3)
		harness.Check(r, comm.Allgather(r.ctx, r.world, []uint64{onlySegment(r.T, "self").Ino}, inodes))
		if node.Size() != 3 || len(slices.Compact(inodes)) != 1 {
			r.Errorf("the node has %d ranks, and they hold the segments %v", node.Size(), inodes)
		}
	})
}

func TestFreedWindowsLeaveNothingBehind(t *testing.T) {
	onRanks(t, 2, func(r rank) {
		cycle := func() (descriptors int) {
			for range 100 {
				harness.Check(r, allocate[byte](r, 100).Free(r.ctx))
			}
			for len(heldSegments("self")) > 0 { // the last one is kept for a moment
				harness.Check(r, r.ctx.Err())
				time.Sleep(time.Millisecond)
			}
			entries, err := os.ReadDir("/proc/self/fd")
			harness.Check(r, err)
			harness.Check(r, r.world.Barrier(r.ctx))
			return len(entries)
		}
		if before, after := cycle(), cycle(); after != before {
			r.Errorf("the open descriptors went from %d to %d", before, after)
		}
	})
}

func TestAWindowThatGetsAFreedOnesSegmentIsLikeNew(t *testing.T) {
	t.Run("small", func(t *testing.T) { testFreedSegment(t, 1000) })
	t.Run("with room for a huge page", func(t *testing.T) { testFreedSegment(t, size.MiB/8) })
}

func testFreedSegment(t *testing.T, length int) {
	onRanks(t, 3, func(r rank) {
		var stale []int64
		var lastInode uint64
		var lastPageSize int
		for reuses, round := []int{0}, 0; reuses[0] < 3; round++ {
			if round == 1000 {
				r.Fatal("the window does not get the segment of the one before")
			}
			w := allocate[int64](r, length+r.me)
			if slices.Max(w.All()) != 0 || stale != nil && !storeFaults(stale) {
				r.Errorf("in round %d the window is not zeroed, or the one before can be used", round)
			}
			harness.Check(r, w.Fence(r.ctx))
			stale = w.Local()
			copy(stale, slices.Repeat([]int64{1}, len(stale)))
			inode := onlySegment(r.T, "self").Ino
			if inode == lastInode {
				reuses[0]++
				if offset := elem.Address(elem.Bytes(w.All())) % uintptr(lastPageSize); w.PageSize() != lastPageSize || offset != 0 {
					r.Errorf("pages of %d bytes have become ones of %d, at offset %d", lastPageSize, w.PageSize(), offset)
				}
			}
			lastInode, lastPageSize = inode, w.PageSize()
			harness.Check(r, comm.Bcast(r.ctx, r.world, reuses, 0))
			if round == 2 && r.me == 1 { // the others' spare segment must then go unused
				harness.Check(r, w.Close())
			} else {
				harness.Check(r, w.Free(r.ctx))
			}
		}
	})
}
