// Package headroom finds how much more memory a process can take before the kernel kills or stalls it.
package headroom

import (
	"bytes"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

// Limits is what bounds a process's memory: the machine, and its cgroup with all visible ancestors.
// A limit that cannot be read is taken not to exist: containers hide some, and must still be able to allocate.
type Limits struct {
	meminfo string // the path of /proc/meminfo
	lineage []cgroup.Group
}

// Room is what is left under one limit.
type Room struct {
	Available int64        // includes reclaimable cache and usable swap; never negative
	Limit     int64        // the limit, or the machine's memory
	Setting   string       // the file that holds Limit, such as "memory.max"; "" for the machine's memory
	Group     cgroup.Group // the cgroup that has that file
}

// Own returns the limits of the calling process.
func Own() Limits { return Find("/proc", "/", os.Getpid()) }

// Find returns the limits of a process. root is put before the cgroups' mount points, and is "/" except in tests.
func Find(procDir, root string, pid int) Limits {
	limits := Limits{meminfo: procDir + "/meminfo"}
	hierarchy := cgroup.Hierarchy{ProcRoot: procDir, MountPrefix: root}
	if group, err := hierarchy.Of(pid); err == nil {
		limits.lineage = group.Lineage()
	}
	return limits
}

// Shortage returns the limit with the least room, if that is less than need.
func (l Limits) Shortage(need int64) (Room, bool) {
	machine, swap := l.machine()
	if room, found := l.tightestCgroup(min(need, machine.Available), swap); found {
		return room, true
	}
	return machine, machine.Available < need
}

// InCgroups returns the cgroup limit with the least room. It reports false if no cgroup sets a limit.
func (l Limits) InCgroups() (Room, bool) {
	_, swap := l.machine()
	return l.tightestCgroup(cgroup.Unlimited, swap)
}

// machine returns the room in the machine's memory and swap, and how much of it is swap.
func (l Limits) machine() (room Room, swap int64) {
	text, _ := os.ReadFile(l.meminfo) // empty if it is hidden
	if !bytes.Contains(text, []byte("MemAvailable:")) {
		return Room{Available: cgroup.Unlimited}, 0
	}
	info := procfile.Meminfo(text)
	swap = info.Sum("SwapFree")
	return Room{Available: info.Sum("MemAvailable") + thp.UnmappedPartsOfNode(info) + swap, Limit: info.Sum("MemTotal")}, swap
}

// tightestCgroup returns the cgroup limit with the least room. It reports false if every limit has at least below.
func (l Limits) tightestCgroup(below, freeSwap int64) (tightest Room, found bool) {
	swap := l.usableSwap(freeSwap)
	for _, group := range l.lineage {
		for _, files := range limitFiles[group.Version] {
			limit, room, limited := roomUnder(group, files.limit, files.usage)
			if !files.includesSwap {
				room += swap
			}
			if !limited || room >= below { // there is room without reclaiming, so skip memory.stat, which is slow to read
				continue
			}
			usage, _ := group.Usage() // if it is hidden, nothing counts as reclaimable
			room = max(room+usage.Reclaimable, 0)
			if room < below {
				tightest, found = Room{room, limit, files.limit, group}, true
				below = room
			}
		}
	}
	return tightest, found
}

// limitFiles lists the limits of each cgroup version, each with the file of the usage that it limits.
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
		{"memory.high", "memory.current", false}, // above this limit a process is not killed, but is throttled almost to a stop
	},
}

// roomUnder returns one limit and the room left under it, which may be negative. It reports false if the limit is not
// set.
func roomUnder(group cgroup.Group, limitFile, usageFile string) (limit, room int64, limited bool) {
	limit, err := group.Value(limitFile)
	if err != nil || limit == cgroup.Unlimited {
		return 0, 0, false
	}
	usage, _ := group.Value(usageFile) // if the usage is hidden, the limit alone still applies
	return limit, limit - usage, true
}

// usableSwap returns how much of the machine's free swap the cgroups let this process use.
func (l Limits) usableSwap(free int64) int64 {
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
