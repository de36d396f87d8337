package leftovers

import (
	"path"
	"slices"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// Node makes the trackers of one host, which share their readings of the cgroups. Its zero value is ready to use. One
// goroutine at a time may use a Node and its trackers.
type Node struct {
	// dir and listSegments are /dev/shm and listSysV, except in tests.
	dir          string
	listSegments func() []object
	parents      map[string]*parentCgroup
	// trackers has the unfinished trackers, by the directory of the job's cgroup.
	trackers map[string]*Tracker
}

// Track starts to follow the job in a cgroup. start is when the recorder first saw the run.
func (n *Node) Track(job cgroup.Group, start time.Time) *Tracker {
	if n.dir == "" {
		n.dir, n.listSegments = sharedDir, listSysV
	}
	if n.parents == nil {
		n.parents, n.trackers = map[string]*parentCgroup{}, map[string]*Tracker{}
	}
	group := parentOf(job)
	if n.parents[group.Dir] == nil {
		n.parents[group.Dir] = &parentCgroup{Group: group, node: n}
	}
	t := &Tracker{
		node: n, group: job, parent: n.parents[group.Dir], uid: unknownUID, start: jobStart(job, start),
		held: map[objectID]bool{}, processes: map[int]lifetime{},
	}
	t.parent.measureIfDue()
	t.parent.children[job.Dir] += 0 // the job may end before the next measurement
	n.trackers[job.Dir] = t
	return t
}

// Poll reads the cgroups' counters if that is due. The recorder calls it each time it looks for jobs.
func (n *Node) Poll() {
	for _, parent := range n.parents {
		parent.measureIfDue()
	}
}

// Existing returns those of some leftovers that still exist, since a later step of a job may remove what an earlier one
// left. It may be called only after Track.
func (n *Node) Existing(leftovers []record.Leftover) []record.Leftover {
	segments := sync.OnceValue(n.listSegments)
	return slices.DeleteFunc(slices.Clone(leftovers), func(left record.Leftover) bool { return !n.exists(left, segments) })
}

func (n *Node) exists(left record.Leftover, segments func() []object) bool {
	if left.SysVID != nil {
		return slices.ContainsFunc(segments(), func(segment object) bool { return *segment.SysVID == *left.SysVID })
	}
	dir, err := openParent(n.dir, left.Path)
	if err != nil {
		return false
	}
	defer dir.Close()
	now, err := statAt(dir, path.Base(left.Path))
	return err == nil && now.Inode == left.Inode
}
