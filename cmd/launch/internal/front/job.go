package front

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
)

// Job is what to run.
type Job struct {
	Command []string
	Plan    place.Plan
	Env     []string // "NAME=value", for all ranks
	Dir     string   // absolute; empty if the job is local and stays where launch is
	SSH     string   // a command for the shell, to which a host and a command are added

	Grace       time.Duration // between a signal that ends the job and SIGKILL
	Timeout     time.Duration // for the whole job, or 0
	JoinTimeout time.Duration // for a rank that others wait for, or 0
	ExitTimeout time.Duration // for a rank that is failing, or may be why others fail
	HostTimeout time.Duration // for a host that is silent

	SimulatedNodes int    // how many nodes the ranks form on this machine, or 0
	KeepGoing      bool   // a rank's failure ends the job only if the others cannot go on
	BindCores      bool   // each rank gets cores of its own
	TagOutput      bool   // each line begins with its rank
	OutputDir      string // if not empty, each rank's output goes to files there
}

// Describe writes where the ranks would run.
func (job Job) Describe(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tCOUNT\tRANKS\tVIA")
	for _, n := range job.Plan {
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", n.Host, n.Count, n.Range(), n.Route)
	}
	return table.Flush()
}

// spec returns what the agent of one node is to do.
func (job Job) spec(id string, index int, mergeOutput bool) wire.Spec {
	n := job.Plan[index]
	spec := wire.Spec{
		Command: job.Command, Dir: job.Dir, Env: slices.Concat(carriedEnv(n.Route), job.Env, []string{jobenv.Job + "=" + id}),
		First: n.First, Count: n.Count, Size: job.Plan.Size(),
		MergeOutput: mergeOutput, ShowPrompts: isAttended(), BindCores: job.BindCores, SimulatedNodes: job.SimulatedNodes,
	}
	if len(job.Plan) > 1 { // hosts may be containers on one kernel
		spec.Env = append(spec.Env, fmt.Sprint(jobenv.Node, "=", index))
	}
	if n.Route != place.Local {
		spec.Silence = job.HostTimeout
	}
	return spec
}
