package accounting

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/passwd"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/proctree"
)

// Collector takes samples. The zero value reads /proc. One goroutine may use it at a time.
type Collector struct {
	// ProcRoot is where the proc file system is mounted, if not at /proc.
	ProcRoot string
	// CgroupRoot is the directory to read in place of /sys/fs/cgroup. By default it comes from the mount table.
	CgroupRoot string

	// scope is the scope of the last scan. rootStarted is the start time of that scope's root process, once seen.
	scope       Scope
	rootStarted *uint64
	skip        skipList
	// tracker is set for a scope with growth, from its first scan on.
	tracker *growthTracker
	users   passwd.Cache
	owners  slurmOwners
}

// skipList remembers kernel threads and the processes outside a tree. They can never enter the scope, so scans in quick
// succession need not read them again.
type skipList struct {
	since time.Time
	pids  map[int]bool
	// inCgroup has those of the pids that are in the enclosing cgroup of a tree with growth.
	inCgroup []int
	// sawKernelThreads says that some of the pids are kernel threads. Only a caller who can see every process on the
	// node sees those.
	sawKernelThreads bool
}

// skipListLifetime is how long a skipList is trusted. It is too short for the kernel to reuse a pid.
const skipListLifetime = time.Second

// Collect reads the processes in scope. Processes that exit during the scan are left out, and processes that the caller
// may not read are marked as unreadable. Neither is an error. If a tree's root exits and another process gets its pid,
// later scans fail with [ErrNoProcess] rather than measure the new process.
func (c *Collector) Collect(scope Scope) (*Sample, error) {
	s, err := newScan(cmp.Or(c.ProcRoot, procfs.DefaultMountPoint), c.CgroupRoot)
	if err != nil {
		return nil, err
	}
	scope, err = s.resolve(scope)
	if err != nil {
		return nil, err
	}
	sample := &Sample{Time: time.Now(), CgroupsOnly: scope.cgroupsOnly, Memory: s.node().memory, boot: bootTime()}
	sample.Host, err = os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("reading the host name: %w", err)
	}
	// Segments are listed before processes. A segment that is created later may belong to a process that the listing
	// missed, and would be mistaken for a leftover.
	var unheld []Leftover
	if scope.kind == wholeNode && !scope.cgroupsOnly && !scope.alone {
		unheld = s.readers[0].listSegments()
	}
	processes, err := c.list(s, scope)
	if err != nil {
		return nil, err
	}

	// Processes are read one after another while they go on mapping, freeing and exiting, and each of those events
	// moves PSS from one process to another. So the status of every process is read before any is measured (describe),
	// and again after all have been (recheck). The difference shows what moved.
	s.forEach(processes, (*reader).describe)
	s.assignScope(processes, scope, &c.owners)
	cgroups := s.jobCgroups(processes, scope)
	if scope.alone || scope.cgroupsOnly {
		processes = slices.DeleteFunc(processes, func(p *process) bool { return p.Bystander })
	}
	if !scope.cgroupsOnly {
		s.forEach(processes, (*reader).measure)
		s.forEach(processes, (*reader).recheck)
		s.addMissingHugePages(processes)
		sample.sockets = s.readSockets(processes)
	}

	sample.Processes = make([]ProcessSample, 0, len(processes))
	for _, p := range processes {
		if !p.gone {
			sample.Processes = append(sample.Processes, p.ProcessSample)
		}
	}
	sample.Sizes = s.segmentSizes()
	sample.Cgroups = map[string]*Cgroup{}
	for job, path := range cgroups {
		sample.Cgroups[job] = s.readCgroup(path)
	}
	if scope.growth {
		if err := c.tracker.measure(s, sample, scope, c.skip.inCgroup); err != nil {
			return nil, err
		}
	}
	if sample.mayHaveUnheld() {
		sample.unheld = s.readUnheldBounds()
	}
	sample.Leftovers = s.readers[0].leftovers(unheld, sample.Processes, scope, c.skip.sawKernelThreads)
	if err := scope.check(sample); err != nil {
		return nil, err
	}
	c.nameUsers(sample, scope)
	return sample, nil
}

// list returns the processes to read, in order of pid.
func (c *Collector) list(s *scan, scope Scope) ([]*process, error) {
	pids, err := s.candidates(scope)
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	if c.scope != scope {
		c.scope = scope
		c.rootStarted, c.skip, c.tracker = nil, skipList{}, nil // forget the previous scope
	}
	if time.Since(c.skip.since) > skipListLifetime {
		c.skip = skipList{since: time.Now(), pids: map[int]bool{}}
	}
	var processes []*process
	for _, pid := range pids {
		if !c.skip.pids[pid] {
			processes = append(processes, newProcess(pid))
		}
	}
	s.forEach(processes, (*reader).readIdentity)
	processes = slices.DeleteFunc(processes, func(p *process) bool {
		if p.stat.Flags&procfile.FlagKernelThread != 0 {
			c.skip.pids[p.PID] = true
			c.skip.sawKernelThreads = true
			return true
		}
		if !p.gone {
			s.byPID[p.PID] = p
		}
		return p.gone
	})
	if scope.kind == oneTree {
		root := s.byPID[scope.root]
		if root == nil || c.rootStarted != nil && *c.rootStarted != root.Started {
			return nil, fmt.Errorf("pid %d: %w", scope.root, ErrNoProcess)
		}
		c.rootStarted = new(root.Started)
		markBystanders(processes, root)
		if scope.growth && c.tracker == nil {
			c.tracker = newGrowthTracker(s, root, scope)
		}
		if scope.alone {
			c.skipBystanders(s, processes, root)
		}
	}
	return slices.DeleteFunc(processes, func(p *process) bool {
		zombie := p.stat.Virtual == 0
		return zombie || scope.alone && p.Bystander || scope.withoutRoot && p.PID == scope.root
	}), nil
}

// candidates returns the sorted pids of the processes that may be in scope.
func (s *scan) candidates(scope Scope) ([]int, error) {
	if scope.kind != slurmJobs || scope.name == "" {
		return s.readers[0].numberedEntries(s.root)
	}
	group, err := s.cgroups.Group(scope.name)
	if err != nil {
		return nil, err
	}
	return group.SubtreePIDs(), nil
}

// markBystanders marks every process but root and its descendants.
func markBystanders(processes []*process, root *process) {
	for _, p := range processes {
		p.Bystander = p != root
	}
	proctree.Walk(processes, []*process{root}, (*process).ids, func(parent, child *process) bool {
		if parent.couldBeParentOf(&child.ProcessSample) {
			child.Bystander = false
		}
		return !child.Bystander
	})
}

func (p *process) ids() (pid, ppid int) { return p.PID, p.Parent }

// skipBystanders adds to the skip list the bystanders that are certainly outside the tree: those that are older than
// root, have no parent, or have a parent on the list. Any other bystander may be a member whose parent exited during
// the listing.
func (c *Collector) skipBystanders(s *scan, processes []*process, root *process) {
	known := &c.skip
	for _, p := range processes {
		if !p.Bystander || p.Started >= root.Started && p.Parent != 0 && !known.pids[p.Parent] {
			continue
		}
		known.pids[p.PID] = true
		if c.tracker != nil && c.tracker.noteOutsider(s, p) {
			known.inCgroup = append(known.inCgroup, p.PID)
		}
	}
}
