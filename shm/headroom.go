package shm

import (
	"fmt"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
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
// A limit that cannot be read is taken not to exist: containers hide some, and must still be able to allocate.
type memoryLimits struct {
	proc    *procfs.FS
	lineage []cgroup.Group
}

func findLimits(procDir, root string, pid int) memoryLimits {
	proc, err := procfs.NewFS(procDir)
	if err != nil {
		return memoryLimits{}
	}
	limits := memoryLimits{proc: &proc}
	if hierarchy, err := cgroup.Find(proc, root); err == nil {
		if group, err := hierarchy.Of(pid); err == nil {
			limits.lineage = group.Lineage()
		}
	}
	return limits
}

// check fails unless there is room for a segment's bytes, their cost to the kernel, and extra bytes more.
func (l *memoryLimits) check(bytes, extra int) error {
	if bytes+extra < smallestChecked {
		return nil
	}
	if l.proc == nil {
		*l = findLimits(procfs.DefaultMountPoint, "/", os.Getpid())
	}
	// Each page takes 8 bytes in a page table, and about as much in the kernel's index of the file.
	const bytesPerPage = 18
	overhead := int64(bytes/pageSize*bytesPerPage + extra)
	tightest := l.tightest(int64(bytes) + overhead)
	if tightest == nil {
		return nil
	}
	tightest.Wanted, tightest.Overhead = int64(bytes), overhead
	return tightest
}

// tightest returns the limit with the least room, if that is less than need.
func (l *memoryLimits) tightest(need int64) (tightest *HeadroomError) {
	consider := func(limit HeadroomError) {
		limit.Available = max(limit.Available, 0)
		if limit.Available < need && (tightest == nil || limit.Available < tightest.Available) {
			tightest = &limit
		}
	}
	var swap int64
	if l.proc != nil {
		info, err := l.proc.Meminfo()
		if err == nil && info.MemTotalBytes != nil && info.MemAvailableBytes != nil && info.SwapFreeBytes != nil {
			swap = int64(*info.SwapFreeBytes)
			consider(HeadroomError{Available: int64(*info.MemAvailableBytes) + swap, Limit: int64(*info.MemTotalBytes)})
		}
	}
	swap = l.usableSwap(swap)
	for _, group := range l.lineage {
		for _, files := range limitFiles[group.Version] {
			limit, room, limited := roomUnder(group, files.limit, files.usage)
			if !files.includesSwap {
				room += swap
			}
			if limited && room < need { // the statistics are slow to read, and seldom needed
				room += reclaimable(group)
				consider(HeadroomError{Available: room, Limit: limit, Setting: files.limit, Cgroup: group.Path})
			}
		}
	}
	return tightest
}

var limitFiles = map[cgroup.Version][]struct {
	limit, usage string
	includesSwap bool
}{
	cgroup.V1: {
		{"memory.limit_in_bytes", "memory.usage_in_bytes", false},
		{"memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", true},
	},
	cgroup.V2: {
		{"memory.max", "memory.current", false},
		{"memory.high", "memory.current", false}, // past it a process is not killed, but all but stopped
	},
}

func roomUnder(group cgroup.Group, limitFile, usageFile string) (limit, room int64, limited bool) {
	limit, err := group.Value(limitFile)
	if err != nil || limit == cgroup.Unlimited {
		return 0, 0, false
	}
	usage, _ := group.Value(usageFile) // if it is hidden, the limit itself still binds
	return limit, limit - usage, true
}

// usableSwap returns how much of the machine's free swap the cgroups let this process use.
func (l *memoryLimits) usableSwap(free int64) int64 {
	if free == 0 || len(l.lineage) == 0 {
		return free
	}
	if own := l.lineage[0]; own.Version == cgroup.V1 {
		if swappiness, err := own.Value("memory.swappiness"); err == nil && swappiness == 0 {
			return 0
		}
		return free
	}
	for _, group := range l.lineage {
		if _, room, limited := roomUnder(group, "memory.swap.max", "memory.swap.current"); limited {
			free = max(0, min(free, room))
		}
	}
	return free
}

// reclaimable returns the cache that the kernel drops to make room. Segments are not on these lists.
func reclaimable(group cgroup.Group) int64 {
	stat, _ := group.Counters("memory.stat") // if it is hidden, count none
	if group.Version == cgroup.V1 {
		return stat["total_active_file"] + stat["total_inactive_file"]
	}
	return stat["active_file"] + stat["inactive_file"] + stat["slab_reclaimable"]
}
