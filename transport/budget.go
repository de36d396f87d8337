package transport

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// budget is the memory for unexpected messages. It is mapped outside the Go heap, so that only the pages in use
// take memory, and they can go back to the system after a burst. A budget of 0 bytes is nil.
type budget []byte

func mapBudget(bytes int64) (budget, error) {
	if bytes == 0 {
		return nil, nil
	}
	memory, err := unix.Mmap(-1, 0, int(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("mapping the receive budget of %s: %w", size.Format(bytes), err)
	}
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // it fails only on a kernel without huge pages
	return memory, nil
}

// release returns to the system the whole pages within a range.
func (b budget) release(offset, length int) {
	page := os.Getpagesize()
	if start, end := (offset+page-1)/page*page, (offset+length)/page*page; start < end {
		_ = unix.Madvise(b[start:end], unix.MADV_DONTNEED)
	}
}

func (b budget) unmap() { _ = unix.Munmap(b) } // it refuses an empty slice
