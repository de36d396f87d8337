package cgroup

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

// Usage is what a cgroup and those below it are charged for, in bytes.
type Usage struct {
	Version Version
	// Charged is what counts against the limit.
	Charged int64
	// Reclaimable is the part that the kernel drops to make room: the cache of disk files, dirty or clean,
	// pages given up with MADV_FREE, the unmapped parts of transparent huge pages and, on v2, reclaimable slab.
	Reclaimable int64
	// Anonymous is private memory, Shared is shmem, and Sockets is the buffers of TCP and UDP, which v1 does not charge.
	Anonymous, Shared, Sockets int64
	// Kernel is the kernel's own memory that is not in Reclaimable. On v1 it includes reclaimable slab.
	Kernel int64
	// Hugetlb is the part from the pool of huge pages, which is charged only under memory_hugetlb_accounting.
	Hugetlb int64
	// Faulted is an upper bound on the memory that all page faults so far have brought in.
	Faulted int64
	// Peak is the highest that Charged has been. Swap is the memory that is in swap and not also in RAM. Each is nil if
	// the kernel does not count it.
	Peak, Swap *int64
}

// Unreclaimable is the charge that the kernel cannot drop.
func (u Usage) Unreclaimable() int64 { return u.Charged - u.Reclaimable }

// Usage reads the cgroup's counters. It fails if the cgroup has gone or has no memory controller.
func (g Group) Usage() (Usage, error) {
	meter := g.Meter()
	defer meter.Close()
	return meter.Usage()
}

// Meter reads a cgroup's usage repeatedly. It keeps the files open, since opening them costs more than reading them.
// One goroutine may use it at a time.
type Meter struct {
	Group
	files  map[string]procfile.File // by name; negative if the file could not be opened
	buffer procfile.Buffer
	stat   map[string]int64 // memory.stat as last read
	// unmapped is what thp.UnmappedParts gave at the last read.
	unmapped int64
}

// Meter returns a meter for the cgroup, which must be closed.
func (g Group) Meter() *Meter {
	return &Meter{g, map[string]procfile.File{}, make(procfile.Buffer, 4*size.KiB), map[string]int64{}, Unlimited}
}

// Close closes the meter's files.
func (m *Meter) Close() {
	for _, file := range m.files {
		if file >= 0 {
			file.Close()
		}
	}
}

// read returns the current text of one of the cgroup's files, which it opens on first use.
func (m *Meter) read(name string) (string, error) {
	file, opened := m.files[name]
	if !opened {
		file, _ = procfile.Open(filepath.Join(m.Dir, name)) // a failure gives -1
		m.files[name] = file
	}
	if file < 0 {
		return "", &os.PathError{Op: "open", Path: filepath.Join(m.Dir, name), Err: os.ErrNotExist}
	}
	text, err := m.buffer.Read(file, size.MiB)
	return string(text), err
}

func (m *Meter) value(name string) (int64, error) {
	text, err := m.read(name)
	if err != nil {
		return 0, err
	}
	return m.parse(name, strings.TrimSpace(text))
}

// Charge reads only the charge and its peak, which costs a small part of what Usage does. The peak is 0 if the kernel
// keeps none.
func (m *Meter) Charge() (charged, peak int64, err error) {
	peak, _ = m.value(fileNames[m.Version].peak)
	charged, err = m.value(fileNames[m.Version].charge)
	return charged, peak, err
}

// Usage reads the cgroup's counters. It fails if the cgroup has been removed or has no memory controller.
func (m *Meter) Usage() (Usage, error) {
	chargeFile, peakFile := fileNames[m.Version].charge, fileNames[m.Version].peak
	// The peak is read first, so that a charge that is still growing is never taken for one that has fallen.
	peak, peakErr := m.value(peakFile)
	// The page cache can grow or shrink between two reads. So the charge is read before and after memory.stat, and the
	// lower value is used, which keeps such cache from being counted as unreclaimable.
	before, beforeErr := m.value(chargeFile)
	stat, statErr := m.read("memory.stat")
	after, afterErr := m.value(chargeFile)
	if err := cmp.Or(beforeErr, statErr, afterErr); err != nil {
		return Usage{}, err
	}
	if err := m.parseCounters("memory.stat", stat, m.stat); err != nil {
		return Usage{}, err
	}
	var usage Usage
	if m.Version == V1 {
		usage = m.breakdownV1(after)
	} else {
		usage = m.breakdownV2()
	}
	usage.Version, usage.Charged = m.Version, min(before, after)
	usage.Reclaimable = min(usage.Reclaimable, usage.Charged)
	if peakErr == nil {
		usage.Peak = &peak
	}
	return usage, nil
}

// fileCache returns the larger of two estimates of the reclaimable page cache. listed is the size of the file LRU
// lists. They include pages given up with MADV_FREE, but lack the newest pages of the cache, which wait in per-CPU
// batches. The other estimate is the whole cache without its unreclaimable parts.
func fileCache(listed, cached, shmem, unevictable int64) int64 {
	return max(listed, cached-shmem-unevictable)
}

// lastingUnmapped returns the part of the unmapped private memory that the read before this one has seen too.
// The rest may belong to a munmap that is under way, and would look like cache that comes and goes.
func (m *Meter) lastingUnmapped(unmapped int64) int64 {
	lasting := min(unmapped, m.unmapped)
	m.unmapped = unmapped
	return lasting
}

// breakdownV2 fills in the parts of a Usage from v2's memory.stat, which must be in m.stat.
func (m *Meter) breakdownV2() Usage {
	stat := m.stat
	page := int64(os.Getpagesize())
	usage := Usage{
		Anonymous: stat["anon"], Shared: stat["shmem"], Sockets: stat["sock"], Hugetlb: stat["hugetlb"],
		Faulted: stat["pgfault"]*page + stat["thp_fault_alloc"]*page*(page/8),
	}
	usage.Reclaimable = stat["slab_reclaimable"] +
		fileCache(stat["active_file"]+stat["inactive_file"], stat["file"], stat["shmem"], stat["unevictable"]) +
		m.lastingUnmapped(thp.UnmappedParts(stat["active_anon"]+stat["inactive_anon"], stat["anon"], stat["shmem"], stat["swapcached"]))
	// Before Linux 5.18 there is no "kernel" line. The sum of the other lines is used then, which misses pipe buffers.
	usage.Kernel = max(stat["kernel"]-stat["slab_reclaimable"], stat["slab_unreclaimable"]+stat["kernel_stack"]+stat["pagetables"])
	if swap, err := m.value("memory.swap.current"); err == nil {
		usage.Swap = new(max(0, swap-stat["swapcached"]))
	}
	return usage
}

// breakdownV1 fills in the parts of a Usage from v1's memory.stat, which must be in m.stat.
func (m *Meter) breakdownV1(charged int64) Usage {
	stat := m.stat
	usage := Usage{Anonymous: stat["total_rss"], Shared: stat["total_shmem"], Faulted: stat["total_pgfault"] * int64(os.Getpagesize())}
	usage.Reclaimable = stat["total_active_file"] + stat["total_inactive_file"]
	if shmem, counted := stat["total_shmem"]; counted {
		usage.Reclaimable = fileCache(usage.Reclaimable, stat["total_cache"], shmem, stat["total_unevictable"])
		listed := stat["total_active_anon"] + stat["total_inactive_anon"]
		usage.Reclaimable += m.lastingUnmapped(thp.UnmappedParts(listed, stat["total_rss"], shmem, stat["total_swapcached"]))
	}
	usage.Kernel, _ = m.value("memory.kmem.usage_in_bytes") // absent where the kernel's memory is not charged
	if withSwap, err := m.value("memory.memsw.usage_in_bytes"); err == nil {
		again, _ := m.value("memory.usage_in_bytes") // the earlier figure stands if the cgroup has gone
		usage.Swap = new(max(0, withSwap-max(charged, again)))
	}
	return usage
}
