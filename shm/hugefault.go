package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

var errSmallPages = errors.New("a page fault gave small pages; before Linux 6.1, shmem_enabled must be advise or always")

// hasCollapse reports whether the kernel knows MADV_COLLAPSE, as it does from Linux 6.1 on.
var hasCollapse = sync.OnceValue(func() bool {
	_, _, errno := unix.Syscall(unix.SYS_MADVISE, 0, 0, unix.MADV_COLLAPSE)
	return errno != unix.EINVAL
})

// faultHuge is reserveHuge for a kernel without MADV_COLLAPSE. With shmem_enabled=advise, such a kernel allocates a
// huge page only on a page fault in a range with MADV_HUGEPAGE, and never for fallocate. Other processes then map that
// page as a huge page without any advice. Only the reserved range is advised, so that touching a byte elsewhere still
// takes one small page.
func (s *Segment) faultHuge(start, end int) []error {
	count := (end - start) / HugePageSize
	if s.smallPages {
		return slices.Repeat([]error{unix.EINVAL}, count) // as MADV_COLLAPSE would answer
	}
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return slices.Repeat([]error{err}, count)
	}
	defer pagemap.Close()
	area := s.mapping[start:end]
	// MADV_DONTNEED clears the page table entries of a shared mapping and keeps its contents. Afterwards pagemap shows
	// exactly what one page fault has mapped.
	err = errors.Join(unix.Madvise(area, unix.MADV_HUGEPAGE), unix.Madvise(area, unix.MADV_DONTNEED))
	if err != nil {
		return slices.Repeat([]error{err}, count)
	}
	outcomes := make([]error, count)
	for i := range outcomes {
		offset := start + i*HugePageSize
		outcomes[i] = faultOne(s.mapping[offset:offset+HugePageSize], pagemap)
		if outcomes[i] == nil {
			// A page that was only read is clean, and the kernel could drop it again.
			outcomes[i] = s.allocate(offset, offset+HugePageSize)
		}
	}
	return outcomes
}

// faultOne reads the first byte of a huge page's range. It returns nil if that fault has mapped the last byte too,
// which shows that the page is huge.
func faultOne(page []byte, pagemap *os.File) error {
	if err := touch(page); err != nil {
		return err
	}
	const entrySize, present = 8, 1 << 63
	var entry [entrySize]byte
	last := int64(elem.Address(page[len(page)-1:])) / int64(pageSize)
	if _, err := pagemap.ReadAt(entry[:], last*entrySize); err != nil {
		return err
	}
	if binary.NativeEndian.Uint64(entry[:])&present == 0 {
		return errSmallPages
	}
	return nil
}

// touch reads a page's first byte. The SIGBUS of a full file system becomes an error.
func touch(page []byte) (err error) {
	previous := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(previous)
		if fault := recover(); fault != nil {
			err = fmt.Errorf("allocating a page: %v", fault)
		}
	}()
	runtime.KeepAlive(page[0])
	return nil
}
