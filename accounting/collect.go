package accounting

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// Collector takes samples. The zero value reads /proc. One goroutine may use it at a time.
type Collector struct {
	// ProcRoot is where the proc file system is mounted, if not at /proc.
	ProcRoot string
	// CgroupRoot is where the cgroup file systems are, if not where the caller's mount table says.
	CgroupRoot string

	strangers strangers
}

// strangers remembers kernel threads and the processes outside a tree, which can never enter it, so that scans
// in quick succession need not read them again.
type strangers struct {
	scope Scope
	since time.Time
	pids  map[int]bool
}

// strangerLife is short enough that the kernel will not have come round to the same pid again.
const strangerLife = time.Second

// Collect reads the processes in scope. Those that exit meanwhile are left out, and those that may not be
// read are marked; neither is an error.
func (c *Collector) Collect(scope Scope) (*Sample, error) {
	s, err := newScan(cmp.Or(c.ProcRoot, procfs.DefaultMountPoint))
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("reading the host name: %w", err)
	}
	sample := &Sample{Host: host, Time: time.Now(), Root: scope.root, Sizes: s.sizes}
	processes, err := c.list(s, scope)
	if err != nil {
		return nil, err
	}

	// Processes are read one after another while they go on mapping, freeing and exiting, and each of those
	// moves PSS between them. So every reading lies between two looks at all of them, which tell what moved.
	for _, p := range processes {
		s.begin(p)
	}
	for _, p := range processes {
		s.read(p)
	}
	for _, p := range processes {
		if s.finish(p) {
			sample.Processes = append(sample.Processes, p.ProcessSample)
		}
	}

	inTree := func(p ProcessSample) bool { return !p.Bystander }
	if scope.kind == oneTree && !scope.withoutRoot && !slices.ContainsFunc(sample.Processes, inTree) {
		return nil, fmt.Errorf("pid %d: %w", scope.root, ErrNoProcess)
	}
	return sample, nil
}

// list returns the processes to read, in order of pid.
func (c *Collector) list(s *scan, scope Scope) ([]*process, error) {
	all, err := s.fs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	slices.SortFunc(all, func(a, b procfs.Proc) int { return a.PID - b.PID })
	if c.strangers.scope != scope || time.Since(c.strangers.since) > strangerLife {
		c.strangers = strangers{scope: scope, since: time.Now(), pids: map[int]bool{}}
	}
	var processes []*process
	for _, proc := range all {
		if c.strangers.pids[proc.PID] {
			continue
		}
		switch p := s.find(proc); {
		case p == nil:
		case p.stat.Flags&kernelThreadFlag != 0:
			c.strangers.pids[p.PID] = true
		default:
			processes = append(processes, p)
		}
	}
	if scope.kind != oneTree {
		return processes, nil
	}
	if s.byPID[scope.root] == nil {
		return nil, fmt.Errorf("pid %d: %w", scope.root, ErrNoProcess)
	}
	markBystanders(processes, scope.root)
	if scope.alone {
		c.strangers.learn(processes, s.byPID[scope.root])
	}
	return slices.DeleteFunc(processes, func(p *process) bool {
		return scope.alone && p.Bystander || scope.withoutRoot && p.PID == scope.root
	}), nil
}

// markBystanders marks every process but root and its descendants.
func markBystanders(processes []*process, root int) {
	children := map[int][]*process{}
	var queue []*process
	for _, p := range processes {
		p.Bystander = true
		if p.PID == root {
			queue = append(queue, p)
		} else {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		queue[0].Bystander = false
		queue = append(queue, children[queue[0].PID]...)
	}
}

// learn remembers the bystanders whose ancestry is known. One whose parent exited during the listing
// may belong to the tree after all.
func (s *strangers) learn(processes []*process, root *process) {
	for _, p := range processes {
		if p.Bystander && (p.Started < root.Started || p.Parent == 0 || s.pids[p.Parent]) {
			s.pids[p.PID] = true
		}
	}
}
