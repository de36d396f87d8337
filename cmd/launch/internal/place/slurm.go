package place

import (
	"fmt"
	"os"
	"strconv"

	"github.com/onecopy-hpc/onecopy/internal/hostlist"
)

// allocation is what Slurm has given to the job that launch runs in. It is zero outside one.
type allocation struct {
	list  string // as Slurm wrote it
	hosts []hostlist.Host
	tasks int    // 0 if the job did not ask for a number
	here  string // Slurm's name for this node; empty on a login node
}

func slurmAllocation() (a allocation, err error) {
	if a.list = os.Getenv("SLURM_JOB_NODELIST"); a.list == "" || os.Getenv("SLURM_JOB_ID") == "" {
		return allocation{}, nil
	}
	if a.hosts, err = hostlist.Parse(a.list); err != nil {
		return a, fmt.Errorf("SLURM_JOB_NODELIST: %w", err)
	}
	a.here = os.Getenv("SLURMD_NODENAME")
	if tasks, err := strconv.Atoi(os.Getenv("SLURM_NTASKS")); err == nil && tasks > 0 {
		a.tasks = tasks
	}
	// Inside a step, the first of these describes the step, which may have fewer nodes.
	for _, name := range []string{"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"} {
		if os.Getenv(name) == "" {
			continue
		}
		counts, err := hostlist.ParseCounts(os.Getenv(name))
		if err != nil {
			return a, fmt.Errorf("%s: %w", name, err)
		}
		if len(counts) == len(a.hosts) {
			for i, count := range counts {
				a.hosts[i].Slots = count
			}
			break
		}
	}
	return a, nil
}
