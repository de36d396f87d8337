package accounting

import (
	"path"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// readCgroup returns a cgroup's figures, or nil if the cgroup is not visible.
func (s *scan) readCgroup(cgroupPath string) *Cgroup {
	group, err := s.cgroups.Lookup(cgroupPath)
	if err != nil {
		return nil
	}
	figures := &Cgroup{Path: group.Path, Version: int(group.Version)}
	for _, above := range group.Lineage() {
		figures.applyLimit(above.Limit(), path.Join(above.Path, above.LimitFile()))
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
	// hierarchical_memory_limit includes the limits of ancestors that a container hides.
	stat, _ := group.Counters("memory.stat") // none if it has gone
	if limit := stat["hierarchical_memory_limit"]; limit > 0 {
		figures.applyLimit(limit, path.Join(group.Path, "memory.stat"))
	}
	// Cgroup v1 does not say how much of its kernel memory is reclaimable slab. The node's total is an upper bound.
	node := s.node()
	figures.charge.slab = min(usage.Kernel, node.reclaimableSlab)
	figures.charge.nodeKernel = node.kernel
	return figures
}

// applyLimit records a limit, and the file that it came from, if it is the lowest so far.
func (c *Cgroup) applyLimit(limit int64, source string) {
	if limit != cgroup.Unlimited && (c.Limit == nil || limit < *c.Limit) {
		c.Limit, c.LimitedBy = &limit, source
	}
}

// charge is a cgroup's counters, together with the bounds that the node's counters put on them.
type charge struct {
	cgroup.Usage
	// slab is an upper bound on the reclaimable slab within Kernel. nodeKernel is the node's unreclaimable slab and
	// kernel stacks. Both are 0 on v2, where Kernel includes nothing reclaimable.
	slab, nodeKernel int64
}

// maxReclaimableSlab returns how much of Kernel may be reclaimable slab. The page tables and socket buffers that the
// job's processes show are known not to be.
func (c *charge) maxReclaimableSlab(shown Breakdown) int64 {
	return max(0, min(c.slab, c.Kernel-shown.PageTables-shown.Sockets))
}

// minUnreclaimable returns a lower bound on the cgroup's memory that the kernel cannot drop. It includes swap, and
// leaves out hugetlb pages.
func (c *charge) minUnreclaimable(shown Breakdown) int64 {
	return c.Unreclaimable() - c.maxReclaimableSlab(shown) - c.Hugetlb + orZero(c.Swap)
}

// raiseToCharge adds to memory whatever the cgroup is charged for and the processes did not show, and assigns that
// difference to the fields that the cgroup's counters suggest. hugetlb is the part of memory.Segments that is made of
// hugetlb pages.
func (c *charge) raiseToCharge(memory *Breakdown, hugetlb int64) {
	kernel := c.Kernel - c.maxReclaimableSlab(*memory)
	gap := c.minUnreclaimable(*memory) - (memory.Need() - memory.Hugetlb - hugetlb)
	raise := func(part *int64, by int64) {
		by = max(0, min(by, gap))
		*part += by
		gap -= by
	}
	raise(&memory.OtherShared, c.Shared-(memory.Segments-hugetlb))
	raise(&memory.Sockets, c.Sockets-memory.Sockets)
	raise(&memory.Kernel, kernel+c.Sockets-memory.PageTables-memory.Sockets)
	raise(&memory.Swap, orZero(c.Swap)-memory.Swap)
	// The rest is locked files, and the private memory of processes that were not read.
	raise(&memory.Private, gap)
}
