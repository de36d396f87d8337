package sampler

import (
	"bytes"
	"strconv"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// mostNew is how many of the newest pids a poll looks at. The next sample finds any others.
const mostNew = 64

// Poller reads a job's cheapest counters, which walks no page tables and lists no directory.
type Poller struct {
	proc procfs.FS
	// root is the parent of the job's first processes.
	root int
	// meter is nil where the node's counters stand in for a cgroup's.
	meter *cgroup.Meter
	// forked has the job's processes, and whether each had started no program when it was first seen.
	forked  map[int]bool
	lastPID int
	buffer  procfile.Buffer
}

// NewPoller returns a poller for the job whose processes descend from root. It lasts as long as this process.
func NewPoller(proc procfs.FS, root int) *Poller {
	p := &Poller{proc: proc, root: root, forked: map[int]bool{}, buffer: make(procfile.Buffer, 4*size.KiB)}
	p.lastPID = p.newestPID()
	return p
}

// Follow takes the job's processes from a sample, and its cgroup from the first that has one.
func (p *Poller) Follow(job accounting.Job) {
	for _, process := range job.Processes {
		p.add(process.PID, true)
	}
	if p.meter != nil || job.Enclosing == nil || job.Enclosing.Path == "" {
		return
	}
	if hierarchy, err := cgroup.Find(p.proc, "/"); err == nil {
		if group, err := hierarchy.Group(job.Enclosing.Path); err == nil {
			p.meter = group.Meter()
		}
	}
}

func processDir(pid int) string { return procfs.DefaultMountPoint + "/" + strconv.Itoa(pid) }

// add begins to follow a process, if it is known to be a member of the job or is a child of one.
func (p *Poller) add(pid int, isMember bool) {
	if _, known := p.forked[pid]; known {
		return
	}
	stat, exists := p.buffer.ReadStat(processDir(pid))
	_, parentKnown := p.forked[stat.Parent]
	if exists && (isMember || parentKnown || stat.Parent == p.root) {
		p.forked[pid] = stat.Flags&procfile.FlagForked != 0
	}
}

// Read polls the job.
func (p *Poller) Read() peak.Poll {
	newest := p.newestPID()
	for pid := max(p.lastPID, newest-mostNew) + 1; pid <= newest; pid++ {
		p.add(pid, false)
	}
	p.lastPID = newest

	poll := peak.Poll{Usage: p.usage()}
	for pid, forked := range p.forked {
		status, _ := p.buffer.ReadStatus(processDir(pid)) // empty if it has ended
		if status.RSS == 0 || status.ThreadGroup != pid {
			delete(p.forked, pid)
			continue
		}
		poll.Processes = append(poll.Processes, peak.Process{
			PID: pid, RSS: status.RSS, Anonymous: status.Anonymous, HighWater: status.HighWater, Forked: forked,
		})
	}
	return poll
}

func (p *Poller) usage() *cgroup.Usage {
	if p.meter != nil {
		if usage, err := p.meter.Usage(); err == nil {
			return &usage
		}
		return nil
	}
	text, err := p.buffer.ReadFile(procfs.DefaultMountPoint+"/meminfo", len(p.buffer))
	if err != nil {
		return nil
	}
	figure := func(key string) int64 {
		_, rest, _ := bytes.Cut(text, []byte("\n"+key+":"))
		return int64(procfile.LeadingNumber(rest)) * size.KiB
	}
	return &cgroup.Usage{Charged: figure("Active(anon)") + figure("Inactive(anon)"), Shared: figure("Shmem"), Kernel: figure("SUnreclaim")}
}

// newestPID returns the pid that the kernel gave out last, or 0 if it does not say.
func (p *Poller) newestPID() int {
	load, _ := p.buffer.ReadFile(procfs.DefaultMountPoint+"/loadavg", len(p.buffer)) // hidden by subset=pid
	return int(procfile.LeadingNumber(load[bytes.LastIndexByte(load, ' ')+1:]))
}
