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
)

const (
	// mostNew is how many of the newest pids a poll looks at. The next sample finds any others.
	mostNew = 64
	// mostTurns is the most polls from one reading of an idle process to the next.
	mostTurns = 8
)

// Poller reads a job's cheapest counters, which walks no page tables and lists no directory.
type Poller struct {
	// root is the parent of the job's first processes.
	root int
	// meter is nil where the node's counters stand in for a cgroup's.
	meter *cgroup.Meter
	// wholeCgroup, if set, marks the job's processes in /proc/PID/cgroup. Slurm's tasks descend from none that we know.
	wholeCgroup string
	members     map[int]*member
	polls       int
	lastPID     int
	// tmpfs has the usual places for scratch files that are in memory, and neighbours the other processes to watch.
	// Both are for a job without a cgroup of its own.
	tmpfs      []string
	neighbours []int
	buffer     procfile.Buffer
}

// member is one of the job's processes.
type member struct {
	// Process is as it was last read.
	peak.Process
	// slight says that it had next to no memory of its own at the latest sample, and has not changed since.
	slight bool
}

// NewPoller returns a poller for the job whose processes descend from root. It lasts as long as this process.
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

// Follow takes the job's processes from a sample, and its cgroup from the first that has one.
func (p *Poller) Follow(job accounting.Job) {
	for _, process := range job.Processes {
		p.add(process.PID, true)
		if m := p.members[process.PID]; m != nil {
			m.slight = process.Private != nil && *process.Private < size.MiB
		}
	}
	if job.Enclosing == nil {
		if job.Cgroup != nil {
			p.wholeCgroup = job.Cgroup.Path + "/"
		}
		return
	}
	p.neighbours = nil
	if job.Cgroup == nil {
		p.neighbours = append([]int{p.root}, job.Enclosing.Neighbours...)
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
	if !isMember && p.wholeCgroup != "" {
		cgroups, _ := p.buffer.ReadFile(processDir(pid)+"/cgroup", len(p.buffer)) // empty if it has ended
		isMember = slices.ContainsFunc(cgroup.ParseMembership(string(cgroups)).Paths, func(path string) bool {
			return strings.HasPrefix(path, p.wholeCgroup)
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
	for pid := max(p.lastPID, newest-mostNew) + 1; pid <= newest; pid++ {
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
	for _, pid := range p.neighbours {
		status, _ := p.buffer.ReadStatus(processDir(pid)) // empty if it has ended
		poll.OthersAnonymous += status.Anonymous
		poll.OthersMapped = max(poll.OthersMapped, status.Shmem)
	}
	// A pool of idle workers must not slow the polls of the rest, so they take turns.
	p.polls++
	turns := min(1+len(p.members)/16, mostTurns)
	for pid, m := range p.members {
		if isDue := !m.slight || m.RSS == 0 || (p.polls+pid)%turns == 0; isDue && !p.refresh(m) {
			delete(p.members, pid)
			continue
		}
		poll.Processes = append(poll.Processes, m.Process)
	}
	return poll
}

// refresh reports false for a process that has ended, or that is only a thread.
func (p *Poller) refresh(m *member) bool {
	status, _ := p.buffer.ReadStatus(processDir(m.PID)) // empty if it has ended
	m.slight = m.slight && (m.RSS == 0 || m.RSS == status.RSS)
	m.RSS, m.Anonymous, m.Shared, m.HighWater = status.RSS, status.Anonymous, status.Shmem, status.HighWater
	return status.RSS > 0 && status.ThreadGroup == m.PID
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
	info := procfile.Meminfo(text)
	kernel := info.Sum("SUnreclaim")
	return &cgroup.Usage{Charged: info.Sum("Active(anon)", "Inactive(anon)") + kernel, Shared: info.Sum("Shmem"), Kernel: kernel}
}

// newestPID returns the pid that the kernel gave out last, or 0 if it does not say.
func (p *Poller) newestPID() int {
	load, _ := p.buffer.ReadFile(procfs.DefaultMountPoint+"/loadavg", len(p.buffer)) // hidden by subset=pid
	return int(procfile.LeadingNumber(load[bytes.LastIndexByte(load, ' ')+1:]))
}
