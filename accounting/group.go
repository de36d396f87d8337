package accounting

import (
	"path/filepath"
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
	sample *Sample
	byPID  map[int]*ProcessSample
	// labels has the jobs that a process names by itself. Its descendants inherit them.
	labels map[int]string
	// trees has the job of each process group that was started as one, such as a shell's pipeline.
	trees map[[2]int]string
	jobs  map[int]string
}

// assignJobs returns the job ID of every pid.
func assignJobs(sample *Sample) map[int]string {
	g := grouping{
		sample: sample, byPID: map[int]*ProcessSample{},
		labels: map[int]string{}, trees: map[[2]int]string{}, jobs: map[int]string{},
	}
	for i := range sample.Processes {
		g.byPID[sample.Processes[i].PID] = &sample.Processes[i]
	}
	for i := range sample.Processes {
		g.labelLaunched(&sample.Processes[i])
	}
	for i := range sample.Processes {
		g.jobOf(&sample.Processes[i])
	}
	return g.jobs
}

// labelLaunched labels a rank, and the launcher's own processes above it.
func (g *grouping) labelLaunched(p *ProcessSample) {
	if p.LaunchID == "" {
		return
	}
	label := "launch:" + p.LaunchID
	g.labels[p.PID] = label
	for above := g.byPID[p.Parent]; above != nil && g.labels[above.PID] == ""; above = g.byPID[above.Parent] {
		if filepath.Base(strings.TrimSuffix(above.Executable, deletedSuffix)) != launcherName {
			break
		}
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
	if g.sample.Root != 0 && !p.Bystander {
		return treeID(g.sample.Root)
	}
	if label, ok := g.labels[p.PID]; ok {
		return label
	}
	parent := g.byPID[p.Parent]
	if parent == nil {
		return treeID(p.PID)
	}
	inherited := g.jobOf(parent)
	if inherited == g.labels[parent.PID] || p.ProcessGroup == parent.ProcessGroup || !startsJobs(parent) {
		return inherited
	}
	group := [2]int{parent.PID, p.ProcessGroup}
	if g.trees[group] == "" {
		g.trees[group] = treeID(p.PID)
	}
	return g.trees[group]
}

func treeID(pid int) string { return "pid:" + strconv.Itoa(pid) }
