package shm

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/mappings"
)

var pageSize = os.Getpagesize()

// HugePageSize is the size of a huge page: what one page of page table entries spans, so 2 MiB with 4 KiB pages.
var HugePageSize = mappings.HugePageSize

// HugePages says whether memory is reserved in huge pages, which are quicker to fill, map, read and free.
type HugePages int

// The choices for HugePages. They apply to the huge pages that lie wholly within a reserved range.
const (
	HugePagesPreferred HugePages = iota // use huge pages where the kernel can provide them
	HugePagesOff                        // use small pages only
	HugePagesRequired                   // fail unless the kernel provides them
)

// HasTransparentHugePages reports whether the kernel gives huge pages to ordinary segments, as it does from
// Linux 6.1 on unless shmem_enabled is "deny", and before that unless it is "never" or "deny".
// Otherwise only [CreatePooled] has them.
func HasTransparentHugePages() bool { return probeHugePages() }

var probeHugePages = sync.OnceValue(func() bool {
	s, err := Create("onecopy-probe", HugePageSize)
	if err != nil {
		return true // unknown, so assume the usual case; Reserve reports any failure
	}
	defer func() { _ = s.Close() }()
	if _, err := s.Map(ReadWrite); err != nil {
		return true
	}
	err = s.reserveHuge(0, HugePageSize)[0]
	if !hasCollapse() {
		return err == nil
	}
	return !errors.Is(err, unix.EINVAL)
})

// CreatePooled is [Create] with pages from the pool that an administrator sets aside (vm.nr_hugepages).
// The size is rounded up to whole huge pages. If the pool is too small, the first Map fails.
func CreatePooled(label string, bytes int) (*Segment, error) {
	if err := checkSize(bytes); err != nil {
		return nil, err
	}
	pageSizeFlag := bits.TrailingZeros(uint(HugePageSize)) << unix.MFD_HUGE_SHIFT
	s, err := createMemfd(label, roundUp(bytes, HugePageSize), unix.MFD_HUGETLB|pageSizeFlag)
	if err != nil {
		return nil, fmt.Errorf("using the huge page pool: %w", err)
	}
	return s, nil
}

// reserveHuge allocates huge pages from start to end with MADV_COLLAPSE, and returns an outcome for each. MADV_COLLAPSE
// works even with the usual shmem_enabled=never, but only on a range that already has a small page.
func (s *Segment) reserveHuge(start, end int) []error {
	if !hasCollapse() {
		return s.faultHuge(start, end)
	}
	outcomes := make([]error, (end-start)/HugePageSize)
	// A huge page goes on the NUMA node of the small page in its range. So the calling thread allocates one small page
	// for each, which fixes the placement, and any thread may then collapse them.
	for i := range outcomes {
		outcomes[i] = s.populateOnePage(start + i*HugePageSize)
	}
	// Collapsing is mostly zeroing, and a few CPUs saturate the memory bus with that.
	const maxWorkers, minPagesPerWorker = 4, 4
	workers := max(1, min(runtime.GOMAXPROCS(0), maxWorkers, len(outcomes)/minPagesPerWorker))
	var group sync.WaitGroup
	for worker := range workers {
		first, last := worker*len(outcomes)/workers, (worker+1)*len(outcomes)/workers
		group.Go(func() {
			collapseEach(s.mapping[start+first*HugePageSize:start+last*HugePageSize], outcomes[first:last])
		})
	}
	group.Wait()
	return outcomes
}

// collapseEach collapses each huge page of area whose outcome is still nil, and records the result there.
func collapseEach(area []byte, outcomes []error) {
	// Every MADV_COLLAPSE interrupts all CPUs, so first try a single call for the whole area.
	if errors.Join(outcomes...) == nil && collapse(area) == nil {
		return
	}
	for i := range outcomes {
		if outcomes[i] == nil {
			outcomes[i] = collapse(area[i*HugePageSize:][:HugePageSize])
		}
	}
}

func collapse(area []byte) (err error) {
	const attempts = 3 // EAGAIN means that a page was busy for a moment
	for range attempts {
		err = unix.Madvise(area, unix.MADV_COLLAPSE)
		if !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return err
}

// populateOnePage allocates one small page within the huge page at offset. Unlike a store, it changes no data and
// cannot raise SIGBUS.
func (s *Segment) populateOnePage(offset int) error {
	if s.numaNodes > 0 {
		// The kernel interleaves by the index of the small page, so the first small pages of all huge pages could be on
		// one node. Choose the small page whose node matches the index of the huge page.
		skew := (offset/HugePageSize - offset/pageSize) % s.numaNodes
		offset += (skew + s.numaNodes) % s.numaNodes % (HugePageSize / pageSize) * pageSize
	}
	return unix.Madvise(s.mapping[offset:offset+pageSize], unix.MADV_POPULATE_WRITE)
}

// AvoidHugePages keeps the kernel from using huge pages in this process's mapping, even if it is configured to use them
// always.
func (s *Segment) AvoidHugePages() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mapping != nil {
		s.smallPages = true
		_ = unix.Madvise(s.mapping, unix.MADV_NOHUGEPAGE) // fails only on a kernel without huge pages
	}
}
