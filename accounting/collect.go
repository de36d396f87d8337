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
	// CgroupRoot is the directory to read in place of /sys/fs/cgroup. By default the mount table says where.
	CgroupRoot string

	// scope is that of the last scan, and rootStarted is when its tree's root started, if it has been seen.
	scope       Scope
	rootStarted *uint64
	strangers   strangers
	// history is set for a scope with growth, from its first scan on.
	history *history
	users   passwd.Cache
	owners  slurmOwners
}

// strangers remembers kernel threads and the processes outside a tree, which can never enter it, so that scans
// in quick succession need not read them again.
type strangers struct {
	since time.Time
	pids  map[int]bool
	// insiders are those in the cgroup that encloses a tree with growth.
	insiders []int
	// kernel says that some are kernel threads, which only one who is shown every process can see.
	kernel bool
}

// strangerLife is short enough that the kernel will not have come round to the same pid again.
const strangerLife = time.Second

// Collect reads the processes in scope. Those that exit meanwhile are left out, and those that may not be
// read are marked; neither is an error. Repeated scans of a tree never move on to a later process with its pid.
func (c *Collector) Collect(scope Scope) (*Sample, error) {
	s, err := newScan(cmp.Or(c.ProcRoot, procfs.DefaultMountPoint), c.CgroupRoot)
	if err != nil {
		return nil, err
	}
	if scope, err = s.resolve(scope); err != nil {
		return nil, err
	}
	sample := &Sample{Time: time.Now(), CgroupsOnly: scope.cgroupsOnly, Memory: s.node().memory, boot: bootTime()}
	if sample.Host, err = os.Hostname(); err != nil {
		return nil, fmt.Errorf("reading the host name: %w", err)
	}
	// What is made later may be held by a process that the listing missed.
	var unheld []Leftover
	if scope.kind == wholeNode && !scope.cgroupsOnly && !scope.alone {
		unheld = s.readers[0].listSegments()
	}
	processes, err := c.list(s, scope)
	if err != nil {
		return nil, err
	}

	// Processes are read one after another while they go on mapping, freeing and exiting, and each of those
	// moves PSS between them. So every reading lies between two looks at all of them, which tell what moved.
	s.each(processes, (*reader).describe)
	s.group(processes, scope, &c.owners)
	cgroups := s.jobCgroups(processes, scope)
	if scope.alone || scope.cgroupsOnly {
		processes = slices.DeleteFunc(processes, func(p *process) bool { return p.Bystander })
	}
	if !scope.cgroupsOnly {
		s.each(processes, (*reader).measure)
		s.each(processes, (*reader).finish)
		s.addUnlisted(processes)
		sample.sockets = s.readSockets(processes)
	}

	sample.Processes = make([]ProcessSample, 0, len(processes))
	for _, p := range processes {
		if !p.gone {
			sample.Processes = append(sample.Processes, p.ProcessSample)
		}
	}
	sample.Sizes, sample.Cgroups = s.segmentSizes(), map[string]*Cgroup{}
	for job, path := range cgroups {
		sample.Cgroups[job] = s.readCgroup(path)
	}
	if scope.growth {
		if err := c.history.measure(s, sample, scope, c.strangers.insiders); err != nil {
			return nil, err
		}
	}
	if sample.mayHaveUnheld() {
		sample.unheld = s.readUnheldBounds()
	}
	sample.Leftovers = s.readers[0].leftovers(unheld, sample.Processes, scope, c.strangers.kernel)
	if err := scope.check(sample); err != nil {
		return nil, err
	}
	c.nameUsers(sample, scope)
	return sample, nil
}

// list returns the processes to read, in order of pid.
func (c *Collector) list(s *scan, scope Scope) ([]*process, error) {
	pids, err := s.readers[0].numberedEntries(s.root)
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	if c.scope != scope {
		c.scope, c.rootStarted, c.strangers, c.history = scope, nil, strangers{}, nil
	}
	if time.Since(c.strangers.since) > strangerLife {
		c.strangers = strangers{since: time.Now(), pids: map[int]bool{}}
	}
	var processes []*process
	for _, pid := range pids {
		if !c.strangers.pids[pid] {
			processes = append(processes, newProcess(pid))
		}
	}
	s.each(processes, (*reader).find)
	processes = slices.DeleteFunc(processes, func(p *process) bool {
		if p.stat.Flags&procfile.FlagKernelThread != 0 {
			c.strangers.pids[p.PID], c.strangers.kernel, p.gone = true, true, true
		} else if !p.gone {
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
		if scope.growth && c.history == nil {
			c.history = newHistory(s, root, scope)
		}
		if scope.alone {
			c.learnStrangers(s, processes, root)
		}
	}
	return slices.DeleteFunc(processes, func(p *process) bool {
		zombie := p.stat.Virtual == 0
		return zombie || scope.alone && p.Bystander || scope.withoutRoot && p.PID == scope.root
	}), nil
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

// learnStrangers remembers the bystanders whose ancestry is known. One whose parent exited during the listing
// may belong to the tree after all.
func (c *Collector) learnStrangers(s *scan, processes []*process, root *process) {
	known := &c.strangers
	for _, p := range processes {
		if !p.Bystander || p.Started >= root.Started && p.Parent != 0 && !known.pids[p.Parent] {
			continue
		}
		known.pids[p.PID] = true
		if c.history != nil && c.history.admit(s, p) {
			known.insiders = append(known.insiders, p.PID)
		}
	}
}
