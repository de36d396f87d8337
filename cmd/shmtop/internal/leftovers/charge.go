package leftovers

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// tolerance is how far two figures of shared memory may differ and still match. The kernel updates memory.stat in
	// batches, so it cannot confirm anything smaller.
	tolerance = size.MiB
	// pausePerRead spaces the measurements by the number of cgroups that they read, which keeps them near 0.1% of a core.
	pausePerRead = 100 * time.Millisecond
	// longPause is the pause between measurements within which an unseen job may well have come and gone.
	longPause = 3 * time.Second
	// maxAttempts bounds the measurements that are repeated because the shared memory changed meanwhile.
	maxAttempts = 3
	// maxTied bounds the leftovers of ended jobs that each measurement looks up.
	maxTied = 256
	// lookupsPerRead is how many of those lookups cost as much as one read of a cgroup.
	lookupsPerRead = 8
)

// parentCgroup is the cgroup that holds all the jobs of one Slurm node.
type parentCgroup struct {
	cgroup.Group
	node *Node
	// children has the shared memory of each cgroup that existed at the last measurement, by its directory.
	children map[string]int64
	// residue is the shared memory that was charged to removed cgroups at the last measurement.
	residue int64
	// tied has the largest objects that ended jobs have left, and that existed at the last measurement.
	tied []object
	// freeing is the part of the removed leftovers that was still in residue, since pages are freed after names.
	freeing int64
	// measured is the time of the last measurement, and the next is due after pause.
	measured time.Time
	pause    time.Duration
}

// parentOf returns the cgroup that outlives a job's. On v1, Slurm removes the user's cgroup with the user's last job.
func parentOf(job cgroup.Group) cgroup.Group {
	lineage, levels := job.Lineage(), 1
	if strings.HasPrefix(path.Base(path.Dir(job.Path)), "uid_") {
		levels = 2
	}
	return lineage[min(levels, len(lineage)-1)]
}

func (p *parentCgroup) measureIfDue() {
	if time.Since(p.measured) >= p.pause {
		p.measure()
	}
}

// measure reads the counters, and gives the rise of the residue to the jobs whose cgroups have gone since the last time.
func (p *parentCgroup) measure() {
	var children map[string]int64
	var residue int64
	reads := 0
	for range maxAttempts {
		before, _ := sharedMemory(p.Group) // on v1, the parent may go with its last job
		children, residue = p.readChildren(before > 0), before
		reads++
		if before == 0 {
			break
		}
		for _, bytes := range children {
			residue -= bytes
		}
		after, _ := sharedMemory(p.Group)
		reads += len(children) + 1
		if matches(before, after) {
			break
		}
	}
	var removed []string
	for dir := range p.children {
		if _, exists := children[dir]; !exists {
			removed = append(removed, dir)
		}
	}
	freed := p.forgetRemovedObjects()
	rise := max(0, residue+freed+p.freeing-p.residue)
	p.credit(removed, rise)
	p.freeing = 0
	if len(removed) == 0 {
		p.freeing = min(freed, rise)
	}
	p.children, p.residue = children, residue
	p.measured, p.pause = time.Now(), time.Duration(reads+len(p.tied)/lookupsPerRead)*pausePerRead
}

// remember adds to the objects that ended jobs have left.
func (p *parentCgroup) remember(objects []object) {
	p.tied = slices.Concat(p.tied, objects)
	slices.SortFunc(p.tied, largestFirst)
	p.tied = slices.Clone(p.tied[:min(len(p.tied), maxTied)])
}

// forgetRemovedObjects returns the size of the earlier leftovers that have gone since the last measurement. Without it,
// the cleaning of one job would hide what the next has left.
func (p *parentCgroup) forgetRemovedObjects() int64 {
	segments := sync.OnceValue(p.node.listSegments)
	filesOf := map[int][]object{} // by uid
	freed := sizes{}
	var remaining []object
	for _, o := range p.tied {
		if p.node.exists(o.Leftover, segments) {
			remaining = append(remaining, o)
			continue
		}
		if _, listed := filesOf[o.uid]; !listed {
			filesOf[o.uid] = listFiles(p.node.dir, o.uid, time.Time{})
		}
		renamed := slices.IndexFunc(filesOf[o.uid], func(file object) bool { return file.id == o.id })
		if renamed >= 0 {
			remaining = append(remaining, filesOf[o.uid][renamed])
		} else {
			freed[o.id] = o.Bytes
		}
	}
	p.tied = remaining
	return freed.sum()
}

// readChildren returns the shared memory of each child. If the parent has none, it only lists them.
func (p *parentCgroup) readChildren(anyShared bool) map[string]int64 {
	children := map[string]int64{}
	for _, child := range p.Children() {
		jobs := []cgroup.Group{child}
		if strings.HasPrefix(filepath.Base(child.Dir), "uid_") {
			jobs = child.Children()
		}
		for _, job := range jobs {
			bytes, exists := int64(0), true
			if anyShared {
				bytes, exists = sharedMemory(job)
			}
			if exists {
				children[job.Dir] = bytes
			}
		}
	}
	return children
}

// credit tells the trackers of the removed cgroups how much those cgroups have left between them.
func (p *parentCgroup) credit(removed []string, left int64) {
	for _, dir := range removed {
		t := p.node.trackers[dir]
		if t == nil {
			continue
		}
		if len(removed) == 1 {
			t.left += left
		} else {
			t.left += min(left, p.children[dir])
		}
		t.leftWithOthers += left
		if p.pause > longPause {
			t.unwatchedSince = p.measured
		}
		for _, otherDir := range removed {
			if t.mayBeSibling(p.node.trackers[otherDir]) {
				t.endedWithSibling = true
			}
		}
	}
}

// sharedMemory returns the shmem of a cgroup and those below it, and reports whether it could be read.
func sharedMemory(group cgroup.Group) (int64, bool) {
	usage, err := group.Usage()
	return usage.Shared, err == nil
}

func matches(a, b int64) bool { return max(a-b, b-a) <= tolerance }
