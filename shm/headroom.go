package shm

import (
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/headroom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// smallestChecked is the size below which a segment is no more of a risk than any allocation on the heap,
// and the check would cost more than the memory.
const smallestChecked = size.MiB

// HeadroomError reports memory that was not taken, because the kernel would have killed or stalled the process for it.
// It matches ENOMEM in [errors.Is].
type HeadroomError struct {
	Wanted    int64  // the bytes asked for
	Overhead  int64  // page tables and the like, on top of those
	Available int64  // what is left under Limit, with reclaimable cache and usable swap
	Limit     int64  // the tightest limit, or the machine's memory
	Setting   string // the file that holds Limit, such as "memory.max"; "" for the machine's memory
	Cgroup    string // whose file that is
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

// memoryLimits is what bounds this process's memory. The zero value finds them on first use.
type memoryLimits struct{ found *headroom.Limits }

// check fails unless there is room for a segment's bytes, their cost to the kernel, and extra bytes more.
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
		debug.FreeOSMemory() // this process's garbage may be all that is in the way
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
