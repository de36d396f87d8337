package slurm

import (
	"context"
	"os"
	"slices"
	"strings"
)

// runningStates are those of a job that has nodes, and that may start more processes on them.
var runningStates = []string{"CONFIGURING", "RUNNING", "RESIZING", "SIGNALING", "STOPPED", "SUSPENDED"}

// StillRuns asks the controller whether a job runs. For the number of an array or a heterogeneous job, it reports
// whether any part does.
func StillRuns(ctx context.Context, id string) (bool, error) {
	listed, err := Output(ctx, "squeue", "--noheader", "--all", "--states=all", "--jobs", id, "--format=%T")
	if err != nil && strings.Contains(err.Error(), "Invalid job id") { // the controller forgets a job soon after its end
		return false, nil
	}
	return slices.ContainsFunc(strings.Fields(listed), func(state string) bool { return slices.Contains(runningStates, state) }), err
}

// InEpilogOf reports whether slurmd runs this process in the Epilog of the job with a given number.
func InEpilogOf(number string) bool {
	return os.Getenv("SLURM_SCRIPT_CONTEXT") == "epilog_slurmd" && os.Getenv("SLURM_JOB_ID") == number
}
