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

// mostUnseen is how much private memory a cgroup may have beyond that of its visible processes and still have no others.
const mostUnseen = 4 * size.MiB

// enclosure is the cgroup whose counters cover a process tree, and what is known of the other processes in it.
type enclosure struct {
	// group has no Path if no cgroup counts the tree's memory. The node then stands in.
	group cgroup.Group
	// kind is that of the job that the cgroup stands for, if the tree is that job's command.
	kind      JobKind
	ancestors map[int]bool
	// processGroup is that of the tree's root.
	processGroup int
	// shared is set for good once the cgroup has held a process of another job.
	shared bool
	// crowded is set for good once it has held a process that could have allocated beside the tree, even one of its job.
	crowded bool
}

func (s *scan) findEnclosure(root *process, scope Scope) *enclosure {
	e := &enclosure{ancestors: map[int]bool{}, processGroup: root.ProcessGroup}
	for p := s.byPID[root.Parent]; p != nil && !e.ancestors[p.PID]; p = s.byPID[p.Parent] {
		e.ancestors[p.PID] = true
	}
	s.readers[0].locate(root)
	path := root.place.memory
	if scope.withoutRoot && root.place.jobCgroup != "" {
		e.kind = kindOf(root.place.job)
	}
	if e.kind == SlurmJob {
		path = root.place.jobCgroup
	}
	e.group = s.countingGroup(path)
	if scope.withoutRoot && e.group.Path == "/" { // the true root counts nothing, so this is a container's
		e.kind = ContainerJob
	}
	if e.group.Path == "" {
		e.kind, e.shared, e.crowded = "", true, true
	}
	return e
}

// countingGroup returns the cgroup that is charged for a cgroup's memory, or none if that is the root.
func (s *scan) countingGroup(path string) cgroup.Group {
	own, err := s.cgroups.Lookup(path)
	if err != nil {
		return cgroup.Group{}
	}
	for _, group := range own.Lineage() {
		if _, err := os.Stat(filepath.Join(group.Dir, "release_agent")); err == nil { // the root of v1
			break
		}
		if _, err := group.Usage(); err == nil {
			return group
		}
	}
	return cgroup.Group{}
}

// admit reports whether a process outside the tree is charged to the cgroup, and notes what that means for the tree.
func (e *enclosure) admit(s *scan, p *process) bool {
	if p.stat.Virtual == 0 {
		return false
	}
	if e.group.Path == "" {
		return true
	}
	s.readers[0].locate(p)
	if !within(p.place.memory, e.group.Path) {
		return false
	}
	status, _ := s.readers[0].readStatus(p) // empty if it has gone
	p.UID = status.UID
	switch {
	case e.kind != "" && e.ancestors[p.PID], e.kind == SlurmJob && s.isSlurmDaemon(p): // these only wait
	case e.kind == SlurmJob, (e.kind == ContainerJob || e.kind == UnitJob) && p.ProcessGroup == e.processGroup:
		e.crowded = true
	default:
		e.shared, e.crowded = true, true
	}
	return true
}

// checkUnseen looks for processes of other jobs that hidepid or a pid namespace keeps from us.
func (e *enclosure) checkUnseen(s *scan, usage cgroup.Usage, visible []*process) {
	if e.shared || e.kind == SlurmJob {
		return
	}
	unseen := usage.Anonymous
	for _, p := range visible {
		status, _ := s.readers[0].readStatus(p) // empty if it has gone
		unseen -= status.Anonymous
	}
	// Version 2 lists a process of another pid namespace as 0. Version 1 leaves it out, and only its memory shows.
	unlisted := slices.ContainsFunc(e.group.PIDs(), func(pid int) bool {
		_, err := os.Stat(s.root + "/" + strconv.Itoa(pid))
		return pid == 0 || s.ownPIDs && err != nil && !isGone(pid)
	})
	if unseen > mostUnseen || unlisted {
		e.shared, e.crowded = true, true
	}
}

// isGone tells a process that has ended from one that is hidden.
func isGone(pid int) bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

// counters are the kernel's counts of the memory that processes do not show in full.
type counters struct {
	cgroup.Usage
	node nodeCounters
}

func (e *enclosure) readCounters(s *scan) (counters, error) {
	var c counters
	var err error
	if e.group.Version != cgroup.V2 {
		c.node = s.readNode()
	}
	if e.group.Path == "" {
		c.Shared, c.Sockets = c.node.shared, s.networkBuffers()
		c.node.unlisted -= s.perCPUFree()
	} else {
		c.Usage, err = e.group.Usage()
	}
	return c, err
}

// buffersAndKernel is the count that takes in every kind of the kernel's memory, and perhaps more.
func (c counters) buffersAndKernel() int64 {
	if c.Version == 0 {
		return c.node.kernel + c.node.unlisted
	}
	return c.Kernel + c.Sockets
}
