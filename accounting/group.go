package accounting

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// launcherName is the program whose processes belong to the job of the ranks below them.
const launcherName = "launch"

// startsJobs reports whether a process is one whose children, in process groups of their own, have nothing to do
// with it or with each other. The new group alone is no sign: mpirun and PostgreSQL give one to every worker.
func startsJobs(p *ProcessSample) bool {
	switch p.Name {
	case "sh", "ash", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish", "nu",
		"systemd", "sshd", "sshd-session", "login", "su", "sudo", "cron", "crond", "atd",
		"tmux: server", "screen", "containerd-shim", "conmon", "slurmstepd":
		return true
	}
	return p.PID == 1
}

// grouping decides which job each process of a sample belongs to.
type grouping struct {
	byPID map[int]*ProcessSample
	// labels has the jobs that a process names by itself. Its descendants inherit them.
	labels map[int]string
	// given has the jobs that the scope has already given to some processes.
	given map[string]bool
	jobs  map[int]string
}

// assignJobs returns the job ID of every pid.
func assignJobs(processes []*ProcessSample) map[int]string {
	g := grouping{
		byPID: map[int]*ProcessSample{}, labels: map[int]string{}, given: map[string]bool{}, jobs: map[int]string{},
	}
	for _, p := range processes {
		g.byPID[p.PID], g.given[p.Job] = p, true
	}
	for _, p := range processes {
		g.labelLaunched(p)
	}
	for _, p := range processes {
		g.jobOf(p)
	}
	return g.jobs
}

func isLauncher(p *ProcessSample) bool {
	return filepath.Base(strings.TrimSuffix(p.Executable, deletedSuffix)) == launcherName
}

func (g *grouping) parentOf(p *ProcessSample) *ProcessSample {
	if parent := g.byPID[p.Parent]; parent != nil && parent.couldBeParentOf(p) {
		return parent
	}
	return nil
}

// labelLaunched labels a rank, and the launcher's own processes above it.
func (g *grouping) labelLaunched(p *ProcessSample) {
	if p.LaunchID == "" {
		return
	}
	label := jobID(LaunchJob, p.LaunchID)
	g.labels[p.PID] = label
	for above := g.parentOf(p); above != nil && g.labels[above.PID] == "" && isLauncher(above); above = g.parentOf(above) {
		g.labels[above.PID] = label
	}
}

func (g *grouping) jobOf(p *ProcessSample) string {
	if job, ok := g.jobs[p.PID]; ok {
		return job
	}
	g.jobs[p.PID] = treeID(p.PID) // reused pids can make parents look like a cycle, which ends here
	job := g.decide(p)
	g.jobs[p.PID] = job
	return job
}

func (g *grouping) decide(p *ProcessSample) string {
	switch {
	case p.Job != "":
		return p.Job
	case kindOf(p.CgroupJob) == SlurmJob:
		return p.CgroupJob
	case g.labels[p.PID] != "":
		return g.labels[p.PID]
	}
	parent := g.parentOf(p)
	if parent == nil {
		return cmp.Or(p.CgroupJob, g.newTree(p))
	}
	inherited := g.jobOf(parent)
	switch kind := kindOf(inherited); {
	case kind == LaunchJob:
		return inherited
	case p.CgroupJob != "":
		return p.CgroupJob
	case p.Scheduled && !parent.Scheduled && p.ProcessGroup == parent.ProcessGroup:
		return treeID(p.PID) // the group is the daemon's
	case p.Scheduled && !parent.Scheduled:
		return g.newTree(p)
	case kind == TreeJob && (p.Scheduled || p.ProcessGroup == parent.ProcessGroup || !startsJobs(parent)):
		return inherited
	}
	return g.newTree(p)
}

// newTree names a tree by its process group, which a pipeline shares and keeps when its first command has ended.
// A group from outside our pid namespace has no number.
func (g *grouping) newTree(p *ProcessSample) string {
	if id := treeID(p.ProcessGroup); p.ProcessGroup > 0 && !g.given[id] {
		return id
	}
	return treeID(p.PID)
}

func treeID(pid int) string { return "pid:" + strconv.Itoa(pid) }

func jobID(kind JobKind, name string) string { return string(kind) + ":" + name }

func kindOf(id string) JobKind {
	prefix, _, _ := strings.Cut(id, ":")
	if prefix == "pid" {
		return TreeJob
	}
	return JobKind(prefix)
}

// leader returns the process that gives a job its command and owner: the oldest that is not a scheduler's own.
func leader(members []*ProcessSample) *ProcessSample {
	schedulers := func(p *ProcessSample) int {
		switch {
		case p.SlurmDaemon, p.Scheduled && isSchedulerDaemon(p):
			return 2
		case p.UID == 0 && (p.Scheduled || kindOf(p.CgroupJob) == SlurmJob): // such as a prolog, or the sshd of an adopted login
			return 1
		}
		return 0
	}
	return slices.MinFunc(members, func(a, b *ProcessSample) int {
		return cmp.Or(schedulers(a)-schedulers(b), cmp.Compare(a.Started, b.Started))
	})
}
