package peak

import (
	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// charge follows a cgroup's counters from poll to poll.
type charge struct {
	// last is the latest poll's, and sampled that of the poll before the latest sample. Begun is for the next sample.
	last, sampled, begun *cgroup.Usage
	// cache is the part of last's charge that was no need, and cacheRise how much it had grown since the poll before.
	cache, cacheRise int64
	// ceiling is the most that the job can have needed so far, by the cgroup's peak.
	ceiling int64
}

// needOf returns the need of a job that has the cgroup to itself. Its latest sample fills in what the counters lack.
func needOf(usage cgroup.Usage, sampled *accounting.Job) int64 {
	memory := sampled.Breakdown
	need := usage.Unreclaimable() + max(0, memory.Hugetlb-usage.Hugetlb)
	if usage.Swap != nil {
		need += *usage.Swap
	}
	if usage.Version == cgroup.V1 { // whose count of the kernel's memory has reclaimable slab in it
		need -= max(0, usage.Kernel-memory.PageTables-memory.Sockets-memory.Kernel)
	}
	return need
}

// addOwn takes the counters of the job's own cgroup. If the cgroup's peak shows a spike since the last poll, it returns
// the need at that spike. Ceiling is the most that the job can have needed since the last poll.
func (c *charge) addOwn(usage cgroup.Usage, need int64) (mark, ceiling int64) {
	last, lastCache, lastRise := c.last, c.cache, c.cacheRise
	c.last, c.cache = &usage, usage.Charged-need
	c.cacheRise = max(0, c.cache-lastCache)
	if usage.Peak == nil || last == nil || last.Peak == nil {
		c.cacheRise = 0
		return 0, cgroup.Unlimited
	}
	// Cache that has filled the cgroup gives way to a spike, which then leaves the peak as it was.
	ceiling = *usage.Peak - min(lastCache, c.cache)
	c.ceiling = max(c.ceiling, ceiling)
	if *usage.Peak <= max(*last.Peak, last.Charged, usage.Charged) {
		return 0, ceiling
	}
	mark = *usage.Peak - lastCache
	if c.cache < lastCache || *usage.Peak-usage.Charged < c.cacheRise {
		// The spike is at least partly cache: a file that was being written has been removed, or the cache is still growing.
		mark -= max(c.cacheRise, 2*lastRise)
	}
	return mark, ceiling
}

// kernelGrowth returns how much the kernel's memory has grown since the latest sample.
func (c *charge) kernelGrowth() int64 {
	if c.sampled == nil {
		return 0
	}
	return max(0, c.last.Kernel+c.last.Sockets-c.sampled.Kernel-c.sampled.Sockets)
}

// Before returns the most that a cgroup's job is likely to have needed before anybody watched it.
// The cgroup's peak has cache in it, of which only the present size is known. Cache that came after a spike hides
// that spike, but the page faults that it took remain.
func Before(usage cgroup.Usage) int64 {
	if usage.Peak == nil {
		return 0
	}
	cache := usage.Reclaimable
	if usage.Version == cgroup.V1 {
		cache += usage.Kernel
	}
	return max(*usage.Peak-cache, min(*usage.Peak, usage.Faulted))
}
