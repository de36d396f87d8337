package run

import (
	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// jobCgroup follows the cgroup of a Slurm job that is measured whole. All that it is charged for is the job's.
type jobCgroup struct {
	group     cgroup.Group
	firstPeak int64
	mostCache int64
	highest   int64 // of the charges at which a sample was taken
	// kills adds up the rises of count, the OOM kills in the subtree. On v1 that falls when a step's cgroup is removed.
	kills, count int64
}

// watchJobCgroup returns nil if the job has no memory cgroup that can be read.
func watchJobCgroup() *jobCgroup {
	figures := ownCgroup()
	group, found := visibleGroup(figures)
	if !found {
		return nil
	}
	c := &jobCgroup{group: group, firstPeak: *figures.Peak}
	c.follow(figures)
	c.kills = 0 // those were before the command
	return c
}

func visibleGroup(figures *accounting.Cgroup) (cgroup.Group, bool) {
	proc, err := procfs.NewDefaultFS()
	if figures == nil || err != nil {
		return cgroup.Group{}, false
	}
	hierarchy, err := cgroup.Find(proc, "/")
	if err != nil {
		return cgroup.Group{}, false
	}
	group, err := hierarchy.Group(figures.Path)
	return group, err == nil
}

func (c *jobCgroup) follow(figures *accounting.Cgroup) {
	if figures == nil {
		return
	}
	if figures.Reclaimable != nil {
		c.mostCache = max(c.mostCache, *figures.Reclaimable)
	}
	if figures.OOMKills != nil && figures.Path == c.group.Path {
		c.kills += max(0, *figures.OOMKills-c.count)
		c.count = *figures.OOMKills
	}
}

// grown reports whether the charge has reached a new height, which is worth a sample at once.
// Each height is a tenth above the last, so there are few in a whole run.
func (c *jobCgroup) grown() bool {
	file := "memory.current"
	if c.group.Version == cgroup.V1 {
		file = "memory.usage_in_bytes"
	}
	charge, _ := c.group.Value(file) // 0 if it cannot be read
	if charge < c.highest+max(c.highest/10, leastSpike) {
		return false
	}
	c.highest = charge
	return true
}

// mark returns the peak without cache, if the command raised it.
func (c *jobCgroup) mark(last *accounting.Cgroup) mark {
	if last == nil || *last.Peak <= c.firstPeak {
		return mark{}
	}
	return mark{*last.Peak - c.mostCache, sourceCgroup}
}
