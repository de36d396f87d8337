package accounting

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// maxUnexplainedPrivate is how far a cgroup's anonymous memory may exceed that of its visible processes before we
// conclude that it also holds hidden processes.
const maxUnexplainedPrivate = 4 * size.MiB

// enclosingCgroup is the cgroup that is charged for a process tree's memory, and what is known of the other processes
// in that cgroup.
type enclosingCgroup struct {
	// group has an empty Path if no cgroup counts the tree's memory. The node's counters are used in that case.
	group cgroup.Group
	// kind is the kind of job that the cgroup stands for, if the tree is that job's command. Otherwise it is empty.
	kind JobKind
	// ancestors has the pids of the ancestors of the tree's root.
	ancestors map[int]bool
	// processGroup is the process group of the tree's root.
	processGroup int
	// hasOtherJobs is set once the cgroup has held a process of another job. It is never cleared.
	hasOtherJobs bool
	// hasOtherAllocators is set once the cgroup has held a process outside the tree that could have allocated memory,
	// even a process of the same job. It is never cleared.
	hasOtherAllocators bool
}

// findEnclosingCgroup returns the cgroup that is charged for the tree below root.
func (s *scan) findEnclosingCgroup(root *process, scope Scope) *enclosingCgroup {
	e := &enclosingCgroup{ancestors: map[int]bool{}, processGroup: root.ProcessGroup}
	for p := s.byPID[root.Parent]; p != nil && !e.ancestors[p.PID]; p = s.byPID[p.Parent] {
		e.ancestors[p.PID] = true
	}
	s.readers[0].readPlacement(root)
	path := root.place.memory
	if scope.withoutRoot && root.place.jobCgroup != "" {
		e.kind = kindOf(root.place.job)
	}
	if e.kind == SlurmJob {
		path = root.place.jobCgroup
	}
	e.group = s.chargedGroup(path)
	if scope.withoutRoot && e.group.Path == "/" { // the host's root cgroup has no counters, so this is a container's root
		e.kind = ContainerJob
	}
	if e.group.Path == "" {
		e.kind = ""
		e.hasOtherJobs, e.hasOtherAllocators = true, true
	}
	return e
}

// chargedGroup returns the nearest cgroup at or above path that has memory counters. It returns the zero Group if there
// is none below the host's root cgroup.
func (s *scan) chargedGroup(path string) cgroup.Group {
	own, err := s.cgroups.Lookup(path)
	if err != nil {
		return cgroup.Group{}
	}
	for _, group := range own.Lineage() {
		if _, err := os.Stat(filepath.Join(group.Dir, "release_agent")); err == nil { // only v1's root has this file
			break
		}
		if _, err := group.Usage(); err == nil {
			return group
		}
	}
	return cgroup.Group{}
}

// noteOutsider reports whether p, a process outside the tree, is charged to the enclosing cgroup. If it is,
// noteOutsider updates hasOtherJobs and hasOtherAllocators.
func (e *enclosingCgroup) noteOutsider(s *scan, p *process) bool {
	if p.stat.Virtual == 0 {
		return false
	}
	if e.group.Path == "" {
		return true
	}
	s.readers[0].readPlacement(p)
	if !within(p.place.memory, e.group.Path) {
		return false
	}
	status, _ := s.readers[0].readStatus(p) // empty if it has gone
	p.UID = status.UID
	switch {
	case e.kind != "" && e.ancestors[p.PID], e.kind == SlurmJob && s.isSlurmDaemon(p): // these only wait for the tree
	case e.kind == SlurmJob, (e.kind == ContainerJob || e.kind == UnitJob) && p.ProcessGroup == e.processGroup:
		e.hasOtherAllocators = true
	default:
		e.hasOtherJobs, e.hasOtherAllocators = true, true
	}
	return true
}

// checkHiddenProcesses looks for signs of other jobs' processes that hidepid or a pid namespace hides from us.
// visible has the pids of the cgroup's known processes, and may repeat some.
func (e *enclosingCgroup) checkHiddenProcesses(s *scan, usage cgroup.Usage, visible []int) {
	if e.hasOtherJobs || e.kind == SlurmJob {
		return
	}
	unseen := usage.Anonymous
	slices.Sort(visible)
	for _, pid := range slices.Compact(visible) {
		status, _ := s.readers[0].readStatus(newProcess(pid)) // empty if it has gone
		unseen -= status.Anonymous
	}
	// Cgroup v2 lists a process of another pid namespace as 0. Cgroup v1 leaves it out, so there only its anonymous
	// memory reveals it.
	unlisted := slices.ContainsFunc(e.group.PIDs(), func(pid int) bool {
		_, err := os.Stat(s.root + "/" + strconv.Itoa(pid))
		return pid == 0 || s.ownPIDs && err != nil && !hasExited(pid)
	})
	if unseen > maxUnexplainedPrivate || unlisted {
		e.hasOtherJobs, e.hasOtherAllocators = true, true
	}
}

// hasExited tells a process that has exited from a process that is only hidden in /proc.
func hasExited(pid int) bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

// counters are the kernel's counts of the memory that processes do not show in full. Version is 0 if they all come from
// the node, because no cgroup counts the tree.
type counters struct {
	cgroup.Usage
	node nodeCounters
}

// readCounters reads the cgroup's counters. Except on v2, whose counters are complete, it reads the node's too.
func (e *enclosingCgroup) readCounters(s *scan) (counters, error) {
	var c counters
	var err error
	if e.group.Version != cgroup.V2 {
		c.node = s.readNode()
	}
	if e.group.Path == "" {
		c.Shared, c.Sockets = c.node.shared, s.networkBuffers()
		c.node.unaccounted -= s.perCPUFree()
	} else {
		c.Usage, err = e.group.Usage()
	}
	return c, err
}

// buffersAndKernel returns an upper bound on the kernel's own memory, including pipe and socket buffers.
func (c counters) buffersAndKernel() int64 {
	if c.Version == 0 {
		return c.node.kernel + c.node.unaccounted
	}
	return c.Kernel + c.Sockets
}
