package sampler

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

const (
	// maxNewPIDs is how many of the newest pids a poll checks for new members. The next sample finds any others.
	maxNewPIDs = 64
	// maxIdleStride is the largest number of polls from one reading of an idle process to the next.
	maxIdleStride = 8
)

// Poller reads a job's cheap counters. It walks no page tables and lists no directory. It is not safe for concurrent
// use.
type Poller struct {
	// root is the parent of the job's first processes.
	root int
	// meter reads the job's own or enclosing cgroup. If it is nil, the node's counters in /proc/meminfo are used
	// instead.
	meter *cgroup.Meter
	// cgroupPrefix, if it is set, identifies the job's processes by their cgroup path. That is needed for Slurm's
	// tasks, which do not descend from any known member.
	cgroupPrefix string
	members      map[int]*member
	polls        int
	lastPID      int
	// tmpfs lists the usual scratch directories that are in memory, and others lists the pids of the other processes in
	// the enclosing cgroup. Both matter only for a job without its own cgroup.
	tmpfs  []string
	others []int
	buffer procfile.Buffer
}

// member is one of the job's processes.
type member struct {
	// Process holds the latest reading.
	peak.Process
	// idle says that the process had under 1 MiB of private memory at the latest sample, and that its RSS has not
	// changed since.
	idle bool
}

// NewPoller returns a poller for the job whose processes descend from root. There is no Close: a poller's files stay
// open until this process ends.
func NewPoller(root int) *Poller {
	p := &Poller{root: root, members: map[int]*member{}, buffer: make(procfile.Buffer, 4*size.KiB)}
	p.lastPID = p.newestPID()
	seen := map[unix.Fsid]bool{}
	for _, dir := range []string{"/dev/shm", "/tmp", os.TempDir()} {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil && stat.Type == unix.TMPFS_MAGIC && !seen[stat.Fsid] {
			seen[stat.Fsid] = true
			p.tmpfs = append(p.tmpfs, dir)
		}
	}
	return p
}

// AddSample updates the list of the job's processes from a sample. The first sample that names a cgroup also selects
// the cgroup to poll.
func (p *Poller) AddSample(job accounting.Job) {
	for _, process := range job.Processes {
		p.add(process.PID, true)
		if m := p.members[process.PID]; m != nil {
			m.idle = process.Private != nil && *process.Private < size.MiB
		}
	}
	if job.Enclosing == nil {
		if job.Cgroup != nil {
			p.cgroupPrefix = job.Cgroup.Path + "/"
		}
		return
	}
	p.others = nil
	if job.Cgroup == nil {
		p.others = append([]int{p.root}, job.Enclosing.Neighbours...)
	}
	if p.meter != nil || job.Enclosing.Path == "" {
		return
	}
	if group, err := new(cgroup.Hierarchy).Group(job.Enclosing.Path); err == nil {
		p.meter = group.Meter()
	}
}

func processDir(pid int) string { return procfs.DefaultMountPoint + "/" + strconv.Itoa(pid) }

// add begins to follow a process, if it is known to be a member of the job or is a child of one.
func (p *Poller) add(pid int, isMember bool) {
	if p.members[pid] != nil {
		return
	}
	if !isMember && p.cgroupPrefix != "" {
		cgroups, _ := p.buffer.ReadFile(processDir(pid)+"/cgroup", len(p.buffer)) // empty if it has ended
		isMember = slices.ContainsFunc(cgroup.ParseMembership(string(cgroups)).Paths, func(path string) bool {
			return strings.HasPrefix(path, p.cgroupPrefix)
		})
	}
	stat, exists := p.buffer.ReadStat(processDir(pid))
	if exists && (isMember || p.members[stat.Parent] != nil || stat.Parent == p.root) {
		p.members[pid] = &member{Process: peak.Process{PID: pid, Forked: stat.Flags&procfile.FlagForked != 0}}
	}
}

// Read polls the job.
func (p *Poller) Read() peak.Poll {
	newest := p.newestPID()
	for pid := max(p.lastPID, newest-maxNewPIDs) + 1; pid <= newest; pid++ {
		p.add(pid, false)
	}
	p.lastPID = newest

	poll := peak.Poll{Usage: p.usage()}
	for _, dir := range p.tmpfs {
		var stat unix.Statfs_t
		if unix.Statfs(dir, &stat) == nil {
			poll.Tmpfs += int64(stat.Blocks-stat.Bfree) * stat.Bsize
		}
	}
	for _, pid := range p.others {
		status, _ := p.buffer.ReadStatus(processDir(pid)) // empty if it has ended
		poll.OthersAnonymous += status.Anonymous
		poll.OthersMapped = max(poll.OthersMapped, status.Shmem)
	}
	poll.Processes = p.readMembers()
	return poll
}

// readMembers returns the counters of the job's processes, and forgets those that have ended.
func (p *Poller) readMembers() (processes []peak.Process) {
	// Idle processes are read in turn, so that a large pool of idle workers does not slow down the polls.
	p.polls++
	stride := min(1+len(p.members)/16, maxIdleStride)
	for pid, m := range p.members {
		isDue := !m.idle || m.RSS == 0 || (p.polls+pid)%stride == 0
		isLive := !isDue || p.refresh(m)
		if !isLive {
			delete(p.members, pid)
			continue
		}
		processes = append(processes, m.Process)
	}
	return processes
}

// refresh reads a member's status again. It reports false if the process has ended, or if the pid is only a thread's.
func (p *Poller) refresh(m *member) bool {
	status, _ := p.buffer.ReadStatus(processDir(m.PID)) // empty if it has ended
	m.idle = m.idle && (m.RSS == 0 || m.RSS == status.RSS)
	m.Name = status.Name
	m.RSS, m.Anonymous, m.Shared, m.HighWater = status.RSS, status.Anonymous, status.Shmem, status.HighWater
	return status.RSS > 0 && status.ThreadGroup == m.PID
}

// usage returns the counters of the cgroup, or else of the node. It returns nil if they cannot be read.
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
	info := procfile.Meminfo(text)
	kernel := info.Sum("SUnreclaim")
	return &cgroup.Usage{
		Charged: info.Sum("Active(anon)", "Inactive(anon)") + kernel, Reclaimable: thp.UnmappedPartsOfNode(info),
		Shared: info.Sum("Shmem"), Kernel: kernel,
	}
}

// newestPID returns the pid that the kernel assigned last, from /proc/loadavg, or 0 if that file is hidden.
func (p *Poller) newestPID() int {
	load, _ := p.buffer.ReadFile(procfs.DefaultMountPoint+"/loadavg", len(p.buffer)) // hidden by subset=pid
	return int(procfile.LeadingNumber(load[bytes.LastIndexByte(load, ' ')+1:]))
}
