package bufpool

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
)

var manyBuffers = flag.Int("buffers", 6000, "how many small buffers are open at once")

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func alloc(t testing.TB, bytes int) Buffer {
	t.Helper()
	b, err := Alloc(bytes)
	check(t, err)
	return b
}

// allocated returns the memory that the kernel holds for an arena.
func allocated(t *testing.T, a *arena) int {
	var stat unix.Stat_t
	check(t, unix.Fstat(a.fd(), &stat))
	return int(stat.Blocks) * 512
}

func countMappings(t *testing.T, containing string) int {
	maps, err := os.ReadFile("/proc/self/maps")
	check(t, err)
	return bytes.Count(maps, []byte(containing))
}

func faults(pages []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	runtime.KeepAlive(pages[len(pages)-1])
	return false
}

func TestCloseFreesABufferThatAPeerHasMapped(t *testing.T) {
	kept, b := alloc(t, 1), alloc(t, size.MiB)
	before := allocated(t, b.arena)
	ref, _ := sharedbuf.Locate(b.Bytes())
	into := make([]byte, size.MiB)
	if !sharedbuf.Read(os.Getpid(), ref, into) {
		t.Fatal("the buffer cannot be read")
	}
	check(t, b.Close())
	if _, found := sharedbuf.Locate(b.Bytes()); found || sharedbuf.Read(os.Getpid(), ref, into) {
		t.Errorf("the closed buffer was located (%v) or read", found)
	}
	// With shmem_enabled=always the kernel may keep a huge page that it cannot split.
	if freed := before - allocated(t, b.arena); freed != size.MiB && before < shm.HugePageSize {
		t.Errorf("Close freed %d bytes of %d", freed, size.MiB)
	}
	if !faults(b.Bytes()) || faults(kept.Bytes()) {
		t.Error("the closed buffer does not fault, or the open one does")
	}
	check(t, kept.Close())
	if count := countMappings(t, label); count != 0 || len(buffers.arenas) != 0 {
		t.Errorf("%d mappings and %d arenas outlast the last buffer", count, len(buffers.arenas))
	}
}

func TestALargeBufferStartsOnAHugePage(t *testing.T) {
	small, large := alloc(t, 1), alloc(t, shm.HugePageSize)
	if address := elem.Address(large.Bytes()); address%uintptr(shm.HugePageSize) != 0 {
		t.Errorf("the buffer starts at %#x", address)
	}
	check(t, small.Close())
	check(t, large.Close())
}

func TestManySmallBuffersTakeFewDescriptorsAndMappings(t *testing.T) {
	before := countMappings(t, "\n")
	all := make([]Buffer, *manyBuffers)
	for i := range all {
		all[i] = alloc(t, 8)
	}
	// Closing every other buffer splits the mappings most.
	for first := range 2 {
		for i := first; i < len(all); i += 2 {
			check(t, all[i].Close())
		}
		const forTheRuntime = 100
		if added := countMappings(t, "\n") - before; added > 2*maxQuarantined+forTheRuntime || firstArenaRoom<<len(buffers.arenas) > 4*len(all)*pageSize {
			t.Errorf("%d buffers take %d arenas and %d mappings", len(all), len(buffers.arenas), added)
		}
	}
}

func TestBuffersAreZeroedAndApartWhenAddressesAreUsedAgain(t *testing.T) {
	const workers, rounds, slots, maxPages = 3, maxQuarantined, 8, 3
	pinned := alloc(t, 1) // keeps the first arena open
	var group sync.WaitGroup
	var addresses sync.Map
	for worker := range workers {
		group.Go(func() {
			var open [slots]Buffer
			for round := range rounds + slots {
				slot := round % slots
				mark := []byte{byte(1 + worker*slots + slot)}
				if b := open[slot]; round >= slots && (bytes.Count(b.Bytes(), mark) != b.span.len() || b.Close() != nil) {
					t.Error("a buffer was overwritten, or could not be closed")
				}
				if round >= rounds {
					continue
				}
				b, err := Alloc(1 + rand.IntN(maxPages*pageSize))
				if err != nil || bytes.Count(b.Bytes(), []byte{0}) != b.span.len() {
					t.Errorf("a buffer is not zeroed: %v", err)
					return
				}
				copy(b.Bytes(), bytes.Repeat(mark, b.span.len()))
				addresses.Store(elem.Address(b.Bytes()), true)
				open[slot] = b
			}
		})
	}
	group.Wait()
	distinct := 0
	for range addresses.Range {
		distinct++
	}
	if distinct == workers*rounds {
		t.Error("no address was used again")
	}
	check(t, pinned.Close())
}

func TestFreeListAgainstABitmap(t *testing.T) {
	const room = 64
	rng := rand.New(rand.NewPCG(1, 2))
	free := freeList{{0, room}}
	var used [room]bool
	var taken []span
	for range 5000 {
		if i := rng.IntN(12); i < len(taken) {
			free.put(taken[i])
			clear(used[taken[i].start:taken[i].end])
			taken = slices.Delete(taken, i, i+1)
			continue
		}
		length, alignment := 1+rng.IntN(20), 1<<rng.IntN(4)
		first := 0
		for first+length <= room && slices.Contains(used[first:first+length], true) {
			first += alignment
		}
		got, fits := free.take(length, alignment)
		if fits != (first+length <= room) || fits && got != (span{first, first + length}) {
			t.Fatalf("took %v (%v) for %d at a multiple of %d; the first fit is at %d", got, fits, length, alignment, first)
		}
		if fits {
			copy(used[first:], slices.Repeat([]bool{true}, length))
			taken = append(taken, got)
		}
	}
}

func BenchmarkAllocAndClose(b *testing.B) {
	pinned := alloc(b, 1)
	for b.Loop() {
		check(b, alloc(b, 1).Close())
	}
	check(b, pinned.Close())
}
