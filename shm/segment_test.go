package shm

import (
	"context"
	"errors"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// mapped takes the results of a function that opens a segment, and maps it until the test ends.
func mapped(t testing.TB, access Access) func(*Segment, error) (*Segment, []byte) {
	return func(s *Segment, err error) (*Segment, []byte) {
		t.Helper()
		check(t, err)
		t.Cleanup(func() { check(t, s.Close()) })
		data, err := s.Map(access)
		check(t, err)
		return s, data
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func resident(t *testing.T, s *Segment) int {
	t.Helper()
	var stat unix.Stat_t
	check(t, unix.Fstat(int(s.File().Fd()), &stat))
	return int(stat.Blocks) * 512
}

func storeFaults(data []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	data[0]++
	return false
}

func TestSegmentsHaveExactlyTheirSize(t *testing.T) {
	for _, bytes := range []int{0, 1, pageSize + 1, HugePageSize, 3*HugePageSize + 5} {
		s, data := mapped(t, ReadWrite)(Create(strings.Repeat("long\x00", 100), bytes))
		if len(data) != bytes || cap(data) != bytes {
			t.Errorf("%d bytes were mapped with len %d and cap %d", bytes, len(data), cap(data))
		}
		if bytes >= HugePageSize && elem.Address(data)%uintptr(HugePageSize) != 0 {
			t.Errorf("%d bytes were mapped at %#x", bytes, elem.Address(data))
		}
		if err := s.File().Truncate(int64(bytes) / 2); bytes > 0 && !errors.Is(err, unix.EPERM) {
			t.Errorf("shrinking %d bytes gave %v", bytes, err)
		}
	}
	for _, bytes := range []int{-1, MaxSize + 1} {
		if _, err := Create("bad", bytes); err == nil {
			t.Errorf("a segment of %d bytes was created", bytes)
		}
	}
}

func TestReserveAllocatesItsRangeAndKeepsTheContents(t *testing.T) {
	for _, huge := range []HugePages{HugePagesPreferred, HugePagesOff} {
		s, data := mapped(t, ReadWrite)(Create("test", 64*HugePageSize))
		offset, length := HugePageSize+pageSize, 40*HugePageSize
		data[2*HugePageSize] = 42
		hugeBytes, err := s.Reserve(t.Context(), offset, length, huge)
		check(t, err)
		// A kernel that is set to use huge pages unasked rounds the range outwards.
		if got := resident(t, s); got < length || got > length+HugePageSize || data[2*HugePageSize] != 42 {
			t.Errorf("%d bytes are resident for %d, and a stored 42 reads %d", got, length, data[2*HugePageSize])
		}
		if want := huge != HugePagesOff && HasTransparentHugePages(); want != (hugeBytes > 0) || hugeBytes >= length {
			t.Errorf("with choice %d, %d bytes are in huge pages", huge, hugeBytes)
		}
	}
}

func TestOldKernelsWayOfReservingAllocatesItsRange(t *testing.T) {
	s, data := mapped(t, ReadWrite)(Create("test", 8*HugePageSize))
	data[HugePageSize] = 42
	check(t, s.fallocate(HugePageSize, 4*HugePageSize, pageSize))
	if got := resident(t, s); got != 3*HugePageSize || data[HugePageSize] != 42 {
		t.Errorf("%d bytes are resident, and a stored 42 reads %d", got, data[HugePageSize])
	}
}

func TestReserveRefusesWhatItCannotDo(t *testing.T) {
	s, _ := mapped(t, ReadWrite)(Create("test", 16*size.TiB))
	_, err := s.Reserve(t.Context(), 0, s.Size(), HugePagesPreferred)
	if short, ok := errors.AsType[*HeadroomError](err); !ok || short.Wanted != 16*size.TiB || !errors.Is(err, unix.ENOMEM) {
		t.Errorf("reserving 16 TiB gave %v", err)
	}
	for _, r := range [][2]int{{-1, 1}, {0, -1}, {s.Size(), 1}, {1 << 62, 1 << 62}} {
		if _, err := s.Reserve(t.Context(), r[0], r[1], HugePagesOff); err == nil {
			t.Errorf("%d bytes at %d were reserved", r[1], r[0])
		}
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Reserve(cancelled, 0, 1, HugePagesOff); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled call gave %v", err)
	}
	if got := resident(t, s); got != 0 {
		t.Errorf("the refusals left %d bytes resident", got)
	}
}

func TestFetchedSegmentOutlivesItsCreator(t *testing.T) {
	s, data := mapped(t, ReadWrite)(Create("test", 8))
	offer, err := s.Offer()
	check(t, err)
	_, seen := mapped(t, ReadOnly)(Fetch(t.Context(), offer.Address()))
	data[7] = 42
	check(t, offer.Close())
	check(t, s.Close())
	if seen[7] != 42 || !storeFaults(seen) {
		t.Errorf("the reader sees %d, or can store", seen[7])
	}
	if _, err := Fetch(t.Context(), offer.Address()); !errors.Is(err, ErrGone) {
		t.Errorf("fetching after the offer ended gave %v", err)
	}
}

func TestSealedSegmentTakesNoStores(t *testing.T) {
	s, data := mapped(t, ReadWrite)(Create("test", 8))
	if storeFaults(data) {
		t.Fatal("a store faulted before sealing")
	}
	check(t, s.Seal())
	if !storeFaults(data) || data[0] != 1 {
		t.Errorf("a store after sealing went through: %v", data)
	}
}

func TestStaleSliceFaultsInsteadOfReachingTheNextSegment(t *testing.T) {
	s, stale := mapped(t, ReadWrite)(Create("old", pageSize))
	check(t, s.Close())
	_, fresh := mapped(t, ReadWrite)(Create("new", pageSize))
	if !storeFaults(stale) || fresh[0] != 0 {
		t.Error("a store through a closed segment's slice went through")
	}
	if _, err := s.Map(ReadOnly); !errors.Is(err, ErrClosed) {
		t.Errorf("mapping a closed segment gave %v", err)
	}
}

func TestQuarantineIsBounded(t *testing.T) {
	// Kept for ever, the large ones would take more addresses than a process has.
	for bytes, count := range map[int]int{1: maxRetiredMappings + 10, size.TiB: 300} {
		for range count {
			s, _ := mapped(t, ReadOnly)(Create("test", bytes))
			check(t, s.Close())
		}
		if len(retired.areas) > maxRetiredMappings || retired.bytes > mappings.SpareAddresses() {
			t.Errorf("%d mappings and %d bytes are in quarantine", len(retired.areas), retired.bytes)
		}
	}
}
