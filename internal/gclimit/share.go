package gclimit

import "github.com/onecopy-hpc/onecopy/internal/size"

const (
	// usedFraction is the part of the headroom that all shares add up to. The rest is for growth between two readings.
	usedFraction = 0.75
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
	own       int64 // the anonymous memory of this process
}

// share returns how much garbage the process may hold. The processes of a cgroup need not know of each other. Each
// counts the garbage of the others as memory in use, so together they never claim more than there is.
//
// Half of the headroom is divided in proportion to size, since a large heap costs more to collect. The other half is
// divided evenly, so that a small process beside a large one is not starved. That needs a count of the processes, which
// is slow, so a process that gets enough from the first half skips the second.
func share(h heap, c charges, countProcesses func() int) int64 {
	garbage := min(h.garbage, c.own) // pages that were never touched free nothing
	half := float64(c.available+garbage) * usedFraction / 2
	own := max(c.own-garbage, 1)
	bytes := half * float64(own) / float64(max(c.private-garbage, own))
	if bytes < float64(h.needed+minShare) {
		bytes += half / float64(max(countProcesses(), 1))
	}
	return max(int64(bytes), floorShare(h))
}

// floorShare returns the smallest share, which keeps the collector from thrashing when there is no headroom.
func floorShare(h heap) int64 {
	// The runtime aims 3% below its limit, and at least 1 MiB.
	kept := max(h.needed/32, size.MiB)
	return kept + max(h.scannable/maxScanRatio, minShare)
}
