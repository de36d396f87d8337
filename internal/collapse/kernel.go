package collapse

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

const (
	smallPage     = 4 * size.KiB
	pagesPerRange = hugePage / smallPage
	// maxAddedPages bounds the memory that all collapses together add to the process, in ranges that it has not filled.
	maxAddedPages = pagesPerRange
)

// isAllowed reports whether the system gives huge pages to those who ask, and only to them. MADV_COLLAPSE would
// override the setting "never", and with "always" the kernel collapses by itself.
var isAllowed = sync.OnceValue(func() bool { return os.Getpagesize() == smallPage && thp.AreOnRequest() })

// collapse makes a range a huge page, unless that would take the process past maxAddedPages. It reports whether the kernel had
// no huge page for it. The range may have been unmapped, or mapped anew, since a collapse keeps all addresses and contents.
func (c *Collapser) collapse(start uintptr) (outOfMemory bool) {
	missing, isPrivate := missingPages(start)
	if !isPrivate || c.addedPages+missing > maxAddedPages {
		return false
	}
	const attempts = 8
	for range attempts {
		_, _, errno := unix.Syscall(unix.SYS_MADVISE, start, hugePage, unix.MADV_COLLAPSE)
		if errno == 0 {
			c.addedPages += missing
		}
		if errno != unix.EAGAIN {
			// ENOMEM is also for a range that is partly unmapped, and EBUSY is for the limit of a cgroup.
			return errno == unix.ENOMEM && missing == 0 || errno == unix.EBUSY
		}
		cpu.Yield() // a copy has pinned a page, and this thread may have taken that copy's CPU
	}
	return false
}

// The bits of an entry in /proc/PID/pagemap.
const (
	pagePresent   = 1 << 63
	pageOfFile    = 1 << 61 // or of shared memory
	pageExclusive = 1 << 56
)

// missingPages counts the pages that a collapse would add to a range, and reports whether the range is known to be private
// memory. Unlike mincore, it also counts those that have only been read, for which the kernel maps one page of zeros.
func missingPages(start uintptr) (count int, isPrivate bool) {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return 0, false
	}
	defer pagemap.Close()
	entries := make([]uint64, pagesPerRange)
	if _, err := pagemap.ReadAt(elem.Bytes(entries), int64(start/smallPage)*8); err != nil {
		return 0, false
	}
	for _, entry := range entries {
		if entry&pageOfFile != 0 {
			return 0, false
		}
		if entry&(pagePresent|pageExclusive) != pagePresent|pageExclusive {
			count++
		}
	}
	return count, count < pagesPerRange // a range without a page may be of any kind
}
