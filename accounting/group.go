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

// startsJobs reports whether p is a program, such as a shell, whose children in new process groups are unrelated to it
// and to each other. A new process group alone does not make a new job, because mpirun and PostgreSQL give one to every
// worker.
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
	// labels has the launch job of each rank and launcher process, by pid. Their descendants inherit it.
	labels map[int]string
	// given has the job IDs that the scope has already given to some processes.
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

// jobOf returns a process's job, and caches it in g.jobs.
func (g *grouping) jobOf(p *ProcessSample) string {
	if job, ok := g.jobs[p.PID]; ok {
		return job
	}
	g.jobs[p.PID] = treeID(p.PID) // ends the recursion if reused pids make the parents form a cycle
	job := g.decide(p)
	g.jobs[p.PID] = job
	return job
}

// decide applies the rules of the section "Jobs" in docs/accounting.md, in order.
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
		return treeID(p.PID) // the process group is the scheduler daemon's, so it cannot name the job
	case p.Scheduled && !parent.Scheduled:
		return g.newTree(p)
	case kind == TreeJob && (p.Scheduled || p.ProcessGroup == parent.ProcessGroup || !startsJobs(parent)):
		return inherited
	}
	return g.newTree(p)
}

// newTree returns the ID of a job that begins at p. The ID holds p's process group, because all commands of a pipeline
// share that group and keep it when the first command exits. It holds the pid instead if that ID is taken, or if the
// group's leader is outside our pid namespace, which makes the group's number 0.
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

// mainProcess returns the process that gives a job its command and owner: the oldest that does not belong to a
// scheduler.
func mainProcess(members []*ProcessSample) *ProcessSample {
	priority := func(p *ProcessSample) int {
		switch {
		case p.SlurmDaemon, p.Scheduled && isSchedulerDaemon(p):
			return 2
		case p.UID == 0 && (p.Scheduled || kindOf(p.CgroupJob) == SlurmJob): // such as a prolog, or the sshd of an adopted login
			return 1
		}
		return 0
	}
	return slices.MinFunc(members, func(a, b *ProcessSample) int {
		return cmp.Or(priority(a)-priority(b), cmp.Compare(a.Started, b.Started))
	})
}
