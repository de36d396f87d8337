package sampler

import (
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

const (
	forkedFlag = 0x40 // PF_FORKNOEXEC in the flags of /proc/PID/stat
	// mostNew is how many of the newest pids a poll looks at. The next sample finds any others.
	mostNew = 64
)

// Poller reads a job's cheapest counters, which walks no page tables and lists no directory.
type Poller struct {
	proc procfs.FS
	// root is the parent of the job's first processes.
	root      int
	hierarchy *cgroup.Hierarchy
	// group has no Path where the node's counters stand in.
	group cgroup.Group
	// forked has the job's processes, and whether each had started no program when it was first seen.
	forked  map[int]bool
	lastPID int
}

// NewPoller returns a poller for the job whose processes descend from root.
func NewPoller(proc procfs.FS, root int) *Poller {
	hierarchy, _ := cgroup.Find(proc, "/") // nil without cgroups
	return &Poller{proc: proc, root: root, hierarchy: hierarchy, forked: map[int]bool{}, lastPID: newestPID()}
}

// Group returns the cgroup that is polled. It has no Path if there is none.
func (p *Poller) Group() cgroup.Group { return p.group }

// Follow takes the job's processes and its cgroup from a sample.
func (p *Poller) Follow(job accounting.Job) {
	for _, process := range job.Processes {
		if _, known := p.forked[process.PID]; !known {
			p.add(process.PID, false)
		}
	}
	var path string
	if job.Cgroup != nil {
		path = job.Cgroup.Path
	} else if job.Enclosing != nil {
		path = job.Enclosing.Path
	}
	if path != "" && p.hierarchy != nil {
		p.group, _ = p.hierarchy.Group(path) // the sample has just read it
	}
}

// add begins to follow a process, if it is known to be the job's or is a child of one that is.
func (p *Poller) add(pid int, ifChild bool) {
	process, err := p.proc.Proc(pid)
	if err != nil {
		return
	}
	stat, err := process.Stat()
	_, parentKnown := p.forked[stat.PPID]
	if err == nil && (!ifChild || parentKnown || stat.PPID == p.root) {
		p.forked[pid] = stat.Flags&forkedFlag != 0
	}
}

// Read polls the job.
func (p *Poller) Read() peak.Poll {
	newest := newestPID()
	for pid := max(p.lastPID, newest-mostNew) + 1; pid <= newest; pid++ {
		if _, known := p.forked[pid]; !known {
			p.add(pid, true)
		}
	}
	p.lastPID = newest

	poll := peak.Poll{Usage: p.usage()}
	for pid, forked := range p.forked {
		status, err := p.status(pid)
		if err != nil || status.VmRSS == 0 || status.TGID != pid { // it has ended, or is a thread
			delete(p.forked, pid)
			continue
		}
		poll.Processes = append(poll.Processes, peak.Process{
			PID: pid, RSS: int64(status.VmRSS), Anonymous: int64(status.RssAnon), HighWater: int64(status.VmHWM), Forked: forked,
		})
	}
	return poll
}

func (p *Poller) status(pid int) (procfs.ProcStatus, error) {
	process, err := p.proc.Proc(pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return process.NewStatus()
}

func (p *Poller) usage() *cgroup.Usage {
	if p.group.Path != "" {
		if usage, err := p.group.Usage(); err == nil {
			return &usage
		}
	} else if node, err := p.proc.Meminfo(); err == nil && node.ShmemBytes != nil && node.SUnreclaimBytes != nil {
		return &cgroup.Usage{Shared: int64(*node.ShmemBytes), Kernel: int64(*node.SUnreclaimBytes)}
	}
	return nil
}

// newestPID returns the pid that the kernel gave out last, or 0 if it does not say.
func newestPID() int {
	load, _ := os.ReadFile(procfs.DefaultMountPoint + "/loadavg") // hidden by subset=pid
	last := load[strings.LastIndexByte(string(load), ' ')+1:]
	pid, _ := strconv.Atoi(strings.TrimSpace(string(last)))
	return pid
}
