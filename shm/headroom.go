package shm

import (
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/headroom"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// smallestChecked is the size below which a segment is not checked. It is then no more of a risk than an allocation on
// the heap, and the check would take longer than the allocation.
const smallestChecked = size.MiB

// HeadroomError reports that memory was not allocated, because the kernel would have killed or stalled the process for
// exceeding a limit. It matches ENOMEM in [errors.Is].
type HeadroomError struct {
	Wanted    int64  // the bytes asked for
	Overhead  int64  // page tables and the like, on top of those
	Available int64  // what is left under Limit, with reclaimable cache and usable swap
	Limit     int64  // the tightest limit, or the machine's memory
	Setting   string // the file that holds Limit, such as "memory.max"; "" for the machine's memory
	Cgroup    string // the cgroup that has the Setting
}

func (e *HeadroomError) Error() string {
	limit := "this machine's " + size.Format(e.Limit)
	if e.Setting != "" {
		limit = fmt.Sprintf("the %s that %s allows in cgroup %q", size.Format(e.Limit), e.Setting, e.Cgroup)
	}
	return fmt.Sprintf("not enough memory: %s is wanted, and %s for page tables, but %s is left of %s; ask for more memory or use less",
		size.Format(e.Wanted), size.Format(e.Overhead), size.Format(e.Available), limit)
}

// Unwrap returns ENOMEM.
func (e *HeadroomError) Unwrap() error { return unix.ENOMEM }

// memoryLimits caches the limits on this process's memory. The zero value looks them up on first use.
type memoryLimits struct{ found *headroom.Limits }

// check fails unless there is room for a segment's bytes, for the kernel's overhead for them, and for extra bytes.
func (l *memoryLimits) check(bytes, extra int) error {
	if bytes+extra < smallestChecked {
		return nil
	}
	if l.found == nil {
		l.found = new(headroom.Own())
	}
	// Each page takes 8 bytes in a page table, and about as much in the kernel's index of the file.
	const bytesPerPage = 18
	overhead := int64(bytes/pageSize*bytesPerPage + extra)
	need := int64(bytes) + overhead
	room, short := l.found.Shortage(need)
	if short && need < room.Limit {
		// This process's garbage, and its mappings of what peers have closed, may hold enough.
		debug.FreeOSMemory()
		sharedbuf.DropClosed()
		room, short = l.found.Shortage(need)
	}
	if !short {
		return nil
	}
	return &HeadroomError{
		Wanted: int64(bytes), Overhead: overhead,
		Available: room.Available, Limit: room.Limit, Setting: room.Setting, Cgroup: room.Group.Path,
	}
}
