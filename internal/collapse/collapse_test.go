package collapse

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/collapse/collapsetest"
)

// use notes a buffer so many times, and waits for the collapses that are then due.
func use(c *Collapser, buffer []byte, times int) {
	for range times {
		c.Note(buffer)
	}
	c.worker.Wait()
}

const usesUntilDue = firstInterval / hugePage

func TestABusyBufferMovesToHugePagesAndKeepsItsContents(t *testing.T) {
	buffer := collapsetest.Map(t, 3*hugePage, unix.MAP_PRIVATE)
	want := make([]byte, len(buffer))
	_, _ = rand.NewChaCha8([32]byte{1}).Read(want)
	copy(buffer, want)
	var c Collapser
	use(&c, buffer, usesUntilDue-1)
	if usage := collapsetest.UsageOf(t, buffer); usage.Huge != 0 {
		t.Errorf("%d bytes are in huge pages after only a few uses", usage.Huge)
	}
	use(&c, buffer[:2*hugePage], 1)
	if usage := collapsetest.UsageOf(t, buffer); usage.Huge != 2*hugePage || !bytes.Equal(buffer, want) {
		t.Errorf("%d bytes are in huge pages, want %d with the same contents", usage.Huge, 2*hugePage)
	}
}

func TestAShortBufferCountsForTheRangeAroundIt(t *testing.T) {
	memory := collapsetest.Map(t, hugePage, unix.MAP_PRIVATE)
	buffer := memory[smallPage+1:][:hugePage/16]
	clear(buffer)
	var c Collapser
	use(&c, buffer, 16*usesUntilDue)
	if usage := collapsetest.UsageOf(t, memory); usage.Huge != hugePage {
		t.Errorf("%d bytes are in huge pages", usage.Huge)
	}
}

// A buffer that was never written is all in the page table once it has been read, and yet takes no memory.
func TestCollapsesAddLittleMemory(t *testing.T) {
	const ranges, written = 8, hugePage / 2
	buffer := collapsetest.Map(t, ranges*hugePage, unix.MAP_PRIVATE)
	for i := range ranges {
		clear(buffer[i*hugePage:][:written])
	}
	if bytes.IndexByte(buffer, 1) >= 0 {
		t.Fatal("the buffer is not zero")
	}
	var c Collapser
	use(&c, buffer, usesUntilDue)
	if added := collapsetest.UsageOf(t, buffer).Resident - ranges*written; added != maxAddedPages*smallPage {
		t.Errorf("the collapses have added %d bytes, want %d", added, maxAddedPages*smallPage)
	}
}

func TestSharedMemoryIsLeftAlone(t *testing.T) {
	for _, isMapped := range []bool{true, false} {
		buffer := collapsetest.Map(t, hugePage, unix.MAP_SHARED)
		clear(buffer[:smallPage])
		want := smallPage
		if !isMapped {
			want = 0
			if err := unix.Madvise(buffer, unix.MADV_DONTNEED); err != nil {
				t.Fatal(err)
			}
		}
		var c Collapser
		use(&c, buffer, usesUntilDue)
		if usage := collapsetest.UsageOf(t, buffer); usage.Resident != want {
			t.Errorf("%d bytes are resident, and %d were before", usage.Resident, want)
		}
	}
}

func TestARangeThatWasSplitIsCollapsedAgain(t *testing.T) {
	buffer := collapsetest.Map(t, hugePage, unix.MAP_PRIVATE)
	clear(buffer)
	var c Collapser
	use(&c, buffer, usesUntilDue)
	if err := unix.Madvise(buffer[:smallPage], unix.MADV_DONTNEED); err != nil {
		t.Fatal(err)
	}
	use(&c, buffer, usesUntilDue)
	early := collapsetest.UsageOf(t, buffer).Huge
	use(&c, buffer, (intervalGrowth-1)*usesUntilDue)
	if late := collapsetest.UsageOf(t, buffer).Huge; early != 0 || late != hugePage {
		t.Errorf("%d bytes are in huge pages before the second interval has passed, and %d after it", early, late)
	}
}
