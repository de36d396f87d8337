package accounting

import (
	"path"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// readCgroup returns a cgroup's figures, or nil if it cannot be seen.
func (s *scan) readCgroup(cgroupPath string) *Cgroup {
	group, err := s.cgroups.Lookup(cgroupPath)
	if err != nil {
		return nil
	}
	figures := &Cgroup{Path: group.Path, Version: int(group.Version)}
	for _, above := range group.Lineage() {
		figures.boundBy(above.Limit(), path.Join(above.Path, above.LimitFile()))
	}
	usage, err := group.Usage()
	if err != nil {
		return figures
	}
	figures.Charged, figures.Reclaimable, figures.Unreclaimable = &usage.Charged, &usage.Reclaimable, new(usage.Unreclaimable())
	figures.Peak, figures.Swap = usage.Peak, usage.Swap
	figures.charge = &charge{Usage: usage}
	if group.Version == cgroup.V2 {
		if kills, counted := group.OOMKills(); counted {
			figures.OOMKills = &kills
		}
		return figures
	}
	for _, below := range group.Subtree() { // v1 counts a kill only in the victim's own cgroup
		if kills, counted := below.OOMKills(); counted {
			figures.OOMKills = addKnown(figures.OOMKills, &kills)
		}
	}
	// This limit covers the ancestors that a container hides.
	stat, _ := group.Counters("memory.stat") // none if it has gone
	if limit := stat["hierarchical_memory_limit"]; limit > 0 {
		figures.boundBy(limit, path.Join(group.Path, "memory.stat"))
	}
	// Version 1 does not say how much of the kernel's memory is reclaimable slab, but the node has no more than its own.
	node := s.node()
	figures.charge.slab = min(usage.Kernel, node.reclaimableSlab)
	figures.charge.nodeKernel = node.kernel
	return figures
}

func (c *Cgroup) boundBy(limit int64, source string) {
	if limit != cgroup.Unlimited && (c.Limit == nil || limit < *c.Limit) {
		c.Limit, c.LimitedBy = &limit, source
	}
}

// charge is a cgroup's counters, with what the node's tell about them.
type charge struct {
	cgroup.Usage
	// slab is the most of Kernel that can be reclaimable slab, and nodeKernel is the node's unreclaimable slab
	// and stacks. Both are 0 on v2.
	slab, nodeKernel int64
}

// maybeSlab is the part of Kernel that may be reclaimable, given what a job's processes show.
func (c *charge) maybeSlab(shown Breakdown) int64 {
	return max(0, min(c.slab, c.Kernel-shown.PageTables-shown.Sockets))
}

// certain is the memory that the cgroup certainly holds and the kernel cannot drop, without hugetlb pages.
func (c *charge) certain(shown Breakdown) int64 {
	return c.Unreclaimable() - c.maybeSlab(shown) - c.Hugetlb + orZero(c.Swap)
}

// cover raises a breakdown to the charge, and names what the processes did not explain.
// Pooled is the part of its segments that is hugetlb pages.
func (c *charge) cover(memory *Breakdown, pooled int64) {
	kernel := c.Kernel - c.maybeSlab(*memory)
	gap := c.certain(*memory) - (memory.Need() - memory.Hugetlb - pooled)
	raise := func(part *int64, by int64) {
		by = max(0, min(by, gap))
		*part += by
		gap -= by
	}
	raise(&memory.OtherShared, c.Shared-(memory.Segments-pooled))
	raise(&memory.Sockets, c.Sockets-memory.Sockets)
	raise(&memory.Kernel, kernel+c.Sockets-memory.PageTables-memory.Sockets)
	raise(&memory.Swap, orZero(c.Swap)-memory.Swap)
	// The rest is locked files, and the private memory of processes that were not read.
	raise(&memory.Private, gap)
}
