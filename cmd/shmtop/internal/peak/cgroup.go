package peak

import (
	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// cgroupTracker follows a cgroup's counters from poll to poll.
type cgroupTracker struct {
	// last is from the latest poll, atSample from the last poll before the latest sample, and atSampleStart from the
	// last poll before the sample that is being taken.
	last, atSample, atSampleStart *cgroup.Usage
	// cache is the part of the latest charge that is not need, and cacheRise is how much it grew at the latest poll.
	cache, cacheRise int64
	// ceiling is the most that the job can have needed so far, according to the cgroup's peak.
	ceiling int64
}

// needOf returns the need of a job that has the cgroup to itself. The latest sample supplies what the counters lack.
func needOf(usage cgroup.Usage, sampled *accounting.Job) int64 {
	memory := sampled.Breakdown
	need := usage.Unreclaimable() + max(0, memory.Hugetlb-usage.Hugetlb)
	if usage.Swap != nil {
		need += *usage.Swap
	}
	// Cgroup v1 counts reclaimable slab as kernel memory, so the sample's figure for the kernel is used instead.
	if usage.Version == cgroup.V1 {
		need -= max(0, usage.Kernel-memory.PageTables-memory.Sockets-memory.Kernel)
	}
	return need
}

// addOwn takes the counters of the job's own cgroup. If the cgroup's peak shows a spike since the last poll, mark is
// the need at that spike. ceiling is the most that the job can have needed since the last poll.
func (c *cgroupTracker) addOwn(usage cgroup.Usage, need int64) (mark, ceiling int64) {
	last, lastCache, lastRise := c.last, c.cache, c.cacheRise
	c.last = &usage
	c.cache = usage.Charged - need
	c.cacheRise = max(0, c.cache-lastCache)
	if usage.Peak == nil || last == nil || last.Peak == nil {
		c.cacheRise = 0
		return 0, cgroup.Unlimited
	}
	// In a cgroup that is full of cache, a spike evicts cache and does not raise the cgroup's peak.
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
func (c *cgroupTracker) kernelGrowth() int64 {
	if c.atSample == nil {
		return 0
	}
	return max(0, c.last.Kernel+c.last.Sockets-c.atSample.Kernel-c.atSample.Sockets)
}

// Earlier estimates the most that a cgroup's job needed before measuring began. The cgroup's peak includes cache, of
// which only the present size is known. Subtracting cache that was added after a spike would hide the spike, so the
// memory that page faults have brought in serves as a second estimate.
func Earlier(usage cgroup.Usage) int64 {
	if usage.Peak == nil {
		return 0
	}
	return max(*usage.Peak-cacheOf(usage), min(*usage.Peak, usage.Faulted))
}

// cacheOf returns the most of a charge that may be reclaimable. Cgroup v1 counts reclaimable slab as kernel memory.
func cacheOf(usage cgroup.Usage) int64 {
	if usage.Version == cgroup.V1 {
		return usage.Reclaimable + usage.Kernel
	}
	return usage.Reclaimable
}
