package controller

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
	Apps []wire.App
	Plan place.Plan
	Env  []string // "NAME=value", for all ranks
	SSH  string   // a shell command, to which a host and the remote command are appended

	Grace       time.Duration // between a signal that ends the job and SIGKILL
	Timeout     time.Duration // for the whole job, or 0
	JoinTimeout time.Duration // for a rank that others wait for, or 0
	ExitTimeout time.Duration // for a rank that is failing, or may be why others fail
	HostTimeout time.Duration // for a host that is silent

	SimulatedNodes int  // how many nodes the ranks form on this machine, or 0
	KeepGoing      bool // a rank's failure ends the job only if the others cannot go on
	Bind           wire.Binding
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
	if len(job.Apps) > 1 {
		fmt.Fprintln(table, "\nAPPNUM\tCOUNT\tRANKS\tPROGRAM")
		for appnum, app := range job.Apps {
			ranks := place.Node{First: app.First, Count: app.Count}.Range()
			fmt.Fprintf(table, "%d\t%d\t%s\t%q\n", appnum, app.Count, ranks, app.Command[0])
		}
	}
	return table.Flush()
}

// spec returns the instructions for the agent of the node at index in the plan.
func (job Job) spec(id string, index int, mergeOutput bool) wire.Spec {
	n := job.Plan[index]
	spec := wire.Spec{
		Env:   slices.Concat(forwardedEnv(n.Route), job.Env, []string{jobenv.Job + "=" + id}),
		First: n.First, Count: n.Count, Size: job.Plan.Size(),
		MergeOutput: mergeOutput, ShowPrompts: isInteractive(), Bind: job.Bind, SimulatedNodes: job.SimulatedNodes,
	}
	for _, app := range job.Apps {
		if app.First < n.First+n.Count && n.First < app.First+app.Count {
			spec.Apps = append(spec.Apps, app)
		}
	}
	// Different hosts may be containers on one kernel, which the ranks could mistake for one node.
	if len(job.Plan) > 1 {
		spec.Env = append(spec.Env, fmt.Sprint(jobenv.Node, "=", index))
	}
	if n.Route != place.Local {
		spec.Silence = job.HostTimeout
	}
	return spec
}
