package slurm

import (
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// firstSpecialStep is the lowest of the numbers that stand for the batch, extern and interactive steps.
const firstSpecialStep = 0xfffffff0

// Place is where in a Slurm job this process runs, by its environment.
type Place struct {
	// Job is empty outside a job. Nodes is the job's host list, and Node is empty under salloc on a login node.
	Job, Nodes, Node string
	// Step is empty unless srun started this process or an ancestor. Tasks and StepNodes are that step's.
	Step, StepNodes string
	Tasks           int
	// IsTask says that srun started this very process, as the task numbered Task.
	IsTask bool
	Task   int
}

// Here returns the place of the calling process.
func Here() Place {
	number := func(variable string) int {
		n, _ := strconv.Atoi(os.Getenv(variable)) // 0 if it is not set
		return n
	}
	place := Place{Job: os.Getenv("SLURM_JOB_ID"), Nodes: os.Getenv("SLURM_JOB_NODELIST"), Node: os.Getenv("SLURMD_NODENAME")}
	if tasks := number("SLURM_STEP_NUM_TASKS"); tasks > 0 && number("SLURM_STEP_ID") < firstSpecialStep {
		place.Step, place.StepNodes, place.Tasks = os.Getenv("SLURM_STEP_ID"), os.Getenv("SLURM_STEP_NODELIST"), tasks
		place.IsTask, place.Task = number("SLURM_TASK_PID") == os.Getpid(), number("SLURM_PROCID")
	}
	return place
}

// IsTaskOf reports whether srun started a process as a task of a step.
func IsTaskOf(pid int, step string) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	environment, _ := proc.Environ() // none if it has ended
	all := "\x00" + strings.Join(environment, "\x00") + "\x00"
	return strings.Contains(all, "\x00SLURM_STEP_ID="+step+"\x00") &&
		strings.Contains(all, "\x00SLURM_TASK_PID="+strconv.Itoa(pid)+"\x00")
}

// exactly names the caller's job so that it cannot stand for the whole of an array.
func exactly(job string) string {
	if task := os.Getenv("SLURM_ARRAY_TASK_ID"); task != "" && os.Getenv("SLURM_ARRAY_JOB_ID") == job {
		return job + "_" + task
	}
	return job
}
