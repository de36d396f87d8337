// Package collapse moves the private memory that keeps being copied between processes into transparent huge pages.
//
// For process_vm_readv and process_vm_writev, the kernel pins each page of the other process. With small pages that takes
// longer than the copy itself. MADV_COLLAPSE replaces the small pages of a range with one huge page, and keeps the
// contents and the addresses.
package collapse

import (
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// hugePage is the only size that is collapsed. Where huge pages are larger, the small ones are large enough.
	hugePage = 2 * size.MiB

	// firstInterval is the traffic whose pinning has cost about as much as a collapse, which takes some 0.5 ms.
	// So a buffer that is used only a few times is left alone.
	firstInterval = 4 * hugePage
	// The traffic between two attempts grows up to maxInterval. They never stop, since a page may have been busy, and Go's
	// runtime splits a huge page when it returns part of it to the kernel.
	intervalGrowth = 4
	maxInterval    = 2 * size.GiB

	// maxRanges bounds the table, at about 3 MiB for 128 GiB of buffers.
	maxRanges = 1 << 16
)

// Collapser counts the traffic of each range that could be a huge page, and collapses the busy ones on a goroutine, since the
// kernel may first have to compact memory. The zero value is ready. Calls of Note must not overlap.
type Collapser struct {
	ranges     map[uintptr]traffic // by start
	addedPages int                 // only the worker uses it

	mu      sync.Mutex
	due     []uintptr // the starts of the ranges that the worker has yet to take
	working bool
	worker  sync.WaitGroup
}

// traffic is the bytes that have been copied from or to a range since the last attempt, and those that make the next one due.
type traffic struct{ bytes, interval int }

// Note says that another process is going to copy from or to a buffer.
func (c *Collapser) Note(buffer []byte) {
	if !isAllowed() {
		return
	}
	if c.ranges == nil || len(c.ranges) >= maxRanges {
		c.ranges = map[uintptr]traffic{}
	}
	at := elem.Address(buffer)
	for end := at + uintptr(len(buffer)); at < end; {
		start := at &^ (hugePage - 1)
		next := min(start+hugePage, end)
		c.count(start, int(next-at))
		at = next
	}
}

func (c *Collapser) count(start uintptr, bytes int) {
	t := c.ranges[start]
	t.bytes += bytes
	if interval := max(t.interval, firstInterval); t.bytes >= interval {
		t = traffic{interval: min(intervalGrowth*interval, maxInterval)}
		c.schedule(start)
	}
	c.ranges[start] = t
}

func (c *Collapser) schedule(start uintptr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due = append(c.due, start)
	if !c.working {
		c.working = true
		c.worker.Go(c.work)
	}
}

func (c *Collapser) work() {
	for {
		start, found := c.takeDue()
		if !found {
			return
		}
		if outOfMemory := c.collapse(start); outOfMemory {
			c.dropDue() // each further attempt would search all memory in vain
		}
	}
}

// takeDue returns the next range. If there is none, the worker must end.
func (c *Collapser) takeDue() (start uintptr, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.working = len(c.due) > 0
	if c.working {
		start, c.due = c.due[0], c.due[1:]
	}
	return start, c.working
}

func (c *Collapser) dropDue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.due = nil
}

// Close drops the ranges that are due, and waits for the one that is being collapsed. Note must not follow it.
func (c *Collapser) Close() {
	c.dropDue()
	c.worker.Wait()
}
