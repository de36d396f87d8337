package slurm

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
)

// Component is a part of a heterogeneous job, or the whole of an ordinary one.
type Component struct {
	// Job is the component's own job number, and Nodes its host list.
	Job, Nodes string
	// HetGroup is its position in a heterogeneous job, and -1 in an ordinary one.
	HetGroup int

	leader string // the job number of the first component, by which srun addresses them all
	suffix string // the suffix of the component's environment variables
}

// components reads the components of a job from the environment.
func components(job string) []Component {
	// When srun makes the allocation itself, it sets only the older _PACK_GROUP_ variables.
	for _, family := range []string{"_HET_GROUP_", "_PACK_GROUP_"} {
		var found []Component
		for group := range number(os.Getenv("SLURM_HET_SIZE")) {
			suffix := family + strconv.Itoa(group)
			c := Component{
				Job: os.Getenv("SLURM_JOB_ID" + suffix), Nodes: os.Getenv("SLURM_JOB_NODELIST" + suffix), HetGroup: group,
				leader: os.Getenv("SLURM_JOB_ID" + family + "0"), suffix: suffix,
			}
			if c.Job == "" {
				break
			}
			found = append(found, c)
		}
		if hasJob(found, job) { // otherwise the variables are inherited from the job that submitted this one
			return found
		}
	}
	return []Component{{Job: job, Nodes: os.Getenv("SLURM_JOB_NODELIST"), HetGroup: -1}}
}

func hasJob(components []Component, job string) bool {
	return slices.ContainsFunc(components, func(c Component) bool { return c.Job == job })
}

// OverlapCommand returns an srun command that runs a program once on each of the given nodes, inside the component's
// cgroup. The step reserves no resources, so the job's own steps never wait for it.
func (c Component) OverlapCommand(nodes []string, program ...string) *exec.Cmd {
	job := []string{"--jobid=" + c.Job}
	if c.leader != "" {
		job = []string{"--jobid=" + c.leader, "--het-group=" + strconv.Itoa(c.HetGroup)}
	}
	count := strconv.Itoa(len(nodes))
	options := []string{
		"--job-name=shmtop", "--quiet",
		"--nodelist=" + strings.Join(nodes, ","), "--nodes=" + count, "--ntasks=" + count, "--ntasks-per-node=1",
		"--overlap", "--mem=0", "--gres=none", "--cpu-bind=none", "--mpi=none", "--chdir=/",
		"--kill-on-bad-exit=0", "--wait=0",
	}
	return Command(context.Background(), "srun", slices.Concat(job, options, program)...)
}
