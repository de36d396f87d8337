package gclimit

import "github.com/onecopy-hpc/onecopy/internal/size"

const (
	// usedPart is how much of the headroom all shares come to. The rest is for what grows between two readings.
	usedPart = 0.75
	// minShare is half of what Go lets the smallest heap allocate between collections.
	minShare = 2 * size.MiB
	// maxScanRatio is the most bytes that the collector may have to scan for each byte allocated.
	maxScanRatio = 10
)

// heap is this process's memory as Go's runtime counts it, in bytes.
type heap struct {
	needed    int64 // the live heap, the stacks and the runtime's own
	garbage   int64 // free pages, and objects that the last collection did not mark
	scannable int64 // what a collection has to read
}

// charges is the memory of the cgroup as the kernel counts it, in bytes.
type charges struct {
	available int64 // left under the limit
	private   int64 // the anonymous memory of all its processes
	own       int64 // and of this one
}

// share returns how much garbage the process may hold. The processes of a cgroup need not know of each other:
// each takes the others' garbage for memory in use, so together they never claim more than there is.
//
// Half of the headroom is dealt by size, since a large heap costs more to collect. The other half is dealt evenly,
// so that a small process beside a large one is not starved. Counting is slow, and a process with room enough skips it.
func share(h heap, c charges, countProcesses func() int) int64 {
	garbage := min(h.garbage, c.own) // pages that were never touched free nothing
	half := float64(c.available+garbage) * usedPart / 2
	own := max(c.own-garbage, 1)
	bytes := half * float64(own) / float64(max(c.private-garbage, own))
	if bytes < float64(h.needed+minShare) {
		bytes += half / float64(max(countProcesses(), 1))
	}
	return max(int64(bytes), leastShare(h))
}

// leastShare keeps the collector from thrashing when there is no headroom.
func leastShare(h heap) int64 {
	// The runtime aims 3% below its limit, and at least 1 MiB.
	kept := max(h.needed/32, size.MiB)
	return kept + max(h.scannable/maxScanRatio, minShare)
}
