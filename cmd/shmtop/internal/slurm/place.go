package slurm

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// Place is where in a Slurm job this process runs.
type Place struct {
	// Job is empty outside a job. In a heterogeneous job it is the component in whose cgroup the process runs,
	// or else the first.
	Job string
	// Nodes is the host list of all the components. Node is empty where the process runs on none of them,
	// as under salloc on a login node.
	Nodes, Node string
	// Components has one element in an ordinary job.
	Components []Component
	// Step is empty unless srun started this process or an ancestor. Tasks and StepNodes describe that step, across all
	// its components.
	Step, StepNodes string
	Tasks           int
	// IsTask says that srun started this process directly. Task is the task's number within the whole step.
	IsTask bool
	Task   int

	name  string           // the job's name, which its owner chose
	array func() arrayTask // asks the controller at most once
}

// Here returns the place of the calling process.
func Here() Place {
	return placeIn(stepOf(procfs.DefaultMountPoint, os.Getpid()))
}

// placeIn reads the place from Slurm's variables. actual is the step in which the process really runs, and variables
// that contradict it are ignored as inherited from another job.
func placeIn(actual stepID) Place {
	job := os.Getenv("SLURM_JOB_ID")
	if job == "" {
		return Place{}
	}
	place := Place{Job: job, Components: components(job)}
	place.name = cmp.Or(os.Getenv("SLURM_JOB_NAME"), os.Getenv("SLURM_JOB_NAME"+place.Components[0].suffix))
	place.array = sync.OnceValue(func() arrayTask { return arrayTaskOf(job) })
	var lists []string
	for _, c := range place.Components {
		lists = append(lists, c.Nodes)
	}
	place.Nodes = strings.Join(lists, ",")

	// In a heterogeneous job, SLURM_JOB_ID names the first component everywhere, and the other components have higher
	// numbers. So a cgroup with a lower number belongs to an older job, inside which salloc created this job.
	if actual.job != "" && number(actual.job) < number(job) && !hasJob(place.Components, actual.job) {
		return place
	}
	place.Node = os.Getenv("SLURMD_NODENAME")
	place.Job = cmp.Or(actual.job, componentOn(place.Components, place.Node), job)

	step, tasks := os.Getenv("SLURM_STEP_ID"), number(os.Getenv("SLURM_STEP_NUM_TASKS"))
	if tasks > 0 && isSrunStep(step) && (actual.step == "" || actual.step == step) {
		place.Step, place.StepNodes, place.Tasks = step, os.Getenv("SLURM_STEP_NODELIST"), tasks
		place.IsTask = number(os.Getenv("SLURM_TASK_PID")) == os.Getpid()
		place.Task = number(os.Getenv("SLURM_PROCID"))
	}
	return place
}

// componentOn returns the number of the component that has a node, if any does.
func componentOn(components []Component, node string) string {
	for _, c := range components {
		nodes, _ := Expand(c.Nodes) // a malformed list gives no nodes
		if slices.Contains(nodes, node) {
			return c.Job
		}
	}
	return ""
}

// number parses an integer. It returns 0 for anything else, such as the value of a variable that is not set.
func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}
