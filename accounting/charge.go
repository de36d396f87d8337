package accounting

import (
	"io/fs"
	"path"
	"path/filepath"

	"github.com/containerd/cgroups/v3/cgroup1"
	v1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// readCgroup returns a cgroup's figures, or nil if it cannot be seen.
func (s *scan) readCgroup(cgroupPath string) *Cgroup {
	hierarchy, err := s.hierarchy()
	if err != nil {
		return nil
	}
	group, err := hierarchy.Lookup(cgroupPath)
	if err != nil {
		return nil
	}
	figures := &Cgroup{Path: group.Path, Version: int(group.Version)}
	for _, above := range group.Lineage() {
		figures.boundBy(above.Limit(), path.Join(above.Path, above.LimitFile()))
	}
	if group.Version == cgroup.V1 {
		figures.readV1(group)
	} else {
		figures.readV2(group)
	}
	return figures
}

func (c *Cgroup) boundBy(limit int64, source string) {
	if limit != cgroup.Unlimited && (c.Limit == nil || limit < *c.Limit) {
		c.Limit, c.LimitedBy = &limit, source
	}
}

// setCharge divides the charge. The kernel updates it and the cache apart, so the cache may seem the larger.
func (c *Cgroup) setCharge(charged, cache uint64) {
	cache = min(cache, charged)
	c.Charged, c.Reclaimable, c.Unreclaimable = new(int64(charged)), new(int64(cache)), new(int64(charged-cache))
}

func (c *Cgroup) readV2(group cgroup.Group) {
	manager, err := cgroup2.Load("/", cgroup2.WithMountpoint(group.Dir))
	if err != nil {
		return
	}
	metrics, err := manager.StatFiltered(cgroup2.StatMemory | cgroup2.StatMemoryEvents)
	// The library gives zeros for missing files: those of a cgroup that has gone or has no memory controller,
	// and those that this kernel lacks.
	has := func(file string) bool {
		_, err := group.Value(file)
		return err == nil
	}
	if err != nil || !has("memory.current") {
		return
	}
	memory := metrics.GetMemory()
	cache := memory.GetFile() - min(memory.GetFile(), memory.GetShmem())
	if memory.GetUnevictable() > 0 { // locked pages are on neither list
		cache = min(cache, memory.GetActiveFile()+memory.GetInactiveFile())
	}
	c.setCharge(memory.GetUsage(), cache+memory.GetSlabReclaimable())
	if has("memory.peak") {
		c.Peak = new(int64(memory.GetMaxUsage()))
	}
	if has("memory.swap.current") {
		c.Swap = new(int64(memory.GetSwapUsage()))
	}
	if events := metrics.GetMemoryEvents(); events != nil {
		c.OOMKills = new(int64(events.GetOomKill()))
	}
}

func (c *Cgroup) readV1(group cgroup.Group) {
	// The library looks in a directory "memory" below the one it is given, and fails on files that are optional.
	var metrics v1.Metrics
	if cgroup1.NewMemory(group.Dir, cgroup1.IgnoreModules("memsw", "kmem", "kmem.tcp")).Stat("..", &metrics) != nil {
		return
	}
	memory := metrics.GetMemory()
	c.setCharge(memory.GetUsage().GetUsage(), memory.GetTotalActiveFile()+memory.GetTotalInactiveFile())
	c.Peak = new(int64(memory.GetUsage().GetMax()))
	if withSwap, err := group.Value("memory.memsw.usage_in_bytes"); err == nil {
		c.Swap = new(max(0, withSwap-*c.Charged))
	}
	// This one covers the ancestors that a container hides.
	if limit := memory.GetHierarchicalMemoryLimit(); limit > 0 && limit < 1<<62 {
		c.boundBy(int64(limit), path.Join(group.Path, "memory.stat"))
	}
	c.OOMKills = oomKillsV1(group)
}

// oomKillsV1 adds up a subtree, since v1 counts a kill only in the victim's own cgroup.
func oomKillsV1(group cgroup.Group) (kills *int64) {
	_ = filepath.WalkDir(group.Dir, func(dir string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			counters, _ := cgroup.Group{Dir: dir}.Counters("memory.oom_control") // none if it has gone
			if count, ok := counters["oom_kill"]; ok {
				kills = addKnown(kills, &count)
			}
		}
		return nil
	})
	return kills
}
