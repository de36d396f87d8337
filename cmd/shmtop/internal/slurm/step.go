package slurm

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// firstSpecialStep is the lowest of the numbers that stand for the batch, extern and interactive steps.
// Later versions of Slurm print the same numbers as negative ones.
const firstSpecialStep = 0xfffffff0

// In both patterns, the first group is the job's number and the second is the step. A cgroup that is named by a SLUID
// has no job number.
var (
	stepCgroup   = regexp.MustCompile(`/(?:slurm(?:_[^/]+)?/uid_\d+|[^/]*slurmstepd\.scope)/(?:job_(\d+)|s\w{13})/step_(\w+)`)
	stepdCommand = regexp.MustCompile(`^\S*slurmstepd\S* .*\[(\d+)\.(\w+)[^\]]*\]\s*$`)
)

// stepID names a step, as in 7.0 or 7.batch. A part that is not known is empty.
type stepID struct{ job, step string }

// isSrunStep reports whether a step was started by srun, unlike the batch, extern and interactive steps.
func isSrunStep(step string) bool {
	number, err := strconv.ParseUint(step, 10, 32)
	return err == nil && number < firstSpecialStep
}

// stepOf finds the step that a process runs in, from its cgroup or else from the slurmstepd among its ancestors. Unlike
// Slurm's variables, these are not inherited from the job that submitted this job.
func stepOf(procRoot string, pid int) stepID {
	var id stepID
	fs, err := procfs.NewFS(procRoot)
	if err != nil {
		return id
	}
	for _, path := range cgroup.ReadMembership(procRoot + "/" + strconv.Itoa(pid)).Paths {
		if match := stepCgroup.FindStringSubmatch(path); match != nil {
			id = stepID{match[1], match[2]}
		}
	}
	proc, err := fs.Proc(pid)
	for id.job == "" && err == nil {
		command, _ := proc.CmdLine() // none if it has ended
		if match := stepdCommand.FindStringSubmatch(strings.Join(command, " ")); match != nil {
			return stepID{match[1], match[2]}
		}
		stat, _ := proc.Stat() // if it has ended, PPID is 0, which ends the search
		proc, err = fs.Proc(stat.PPID)
	}
	return id
}

// IsTaskOf reports whether srun started a process as a task of a step.
func IsTaskOf(pid int, step string) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	environment, _ := proc.Environ() // none if it has ended
	if !slices.Contains(environment, "SLURM_STEP_ID="+step) || !slices.Contains(environment, "SLURM_TASK_PID="+strconv.Itoa(pid)) {
		return false
	}
	actual := stepOf(procfs.DefaultMountPoint, pid).step
	return actual == "" || actual == step
}

// RestartsOf returns how often the job of a process has been requeued, according to the process's environment. It returns -1 if
// that is not the environment of a job.
func RestartsOf(pid int) int {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return -1
	}
	environment, _ := proc.Environ() // none if it has ended
	restarts := -1
	for _, variable := range environment {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "SLURM_JOB_ID":
			restarts = max(restarts, 0)
		case "SLURM_RESTART_COUNT":
			restarts, _ = strconv.Atoi(value) // 0 if it is not a number
		}
	}
	return restarts
}
