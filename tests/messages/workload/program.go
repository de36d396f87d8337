// Package workload holds the parallel programs that tests run small and benchmarks run at full size,
// and runs programs on each kind of link. A program checks its own messages, and reports its figures.
package workload

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// Links says how the ranks of a job reach each other.
type Links string

// The kinds of job.
const (
	Shm   Links = "shm"   // one node
	TCP   Links = "tcp"   // a node for each rank
	Mixed Links = "mixed" // two nodes
)

// AllLinks lists the kinds of job.
var AllLinks = []Links{Shm, TCP, Mixed}

// Job is how to launch a program.
type Job struct {
	Links     Links
	Ranks     int
	KeepGoing bool
	Env       []string
}

// Start starts a command as the job's ranks.
func (j Job) Start(t testing.TB, command []string) *harness.Process {
	t.Helper()
	flags := []string{fmt.Sprint("--keep-going=", j.KeepGoing)}
	if nodes, several := map[Links]int{TCP: j.Ranks, Mixed: 2}[j.Links]; several {
		flags = append(flags, fmt.Sprint("--simulate-nodes=", nodes))
	}
	return harness.Start(t, harness.Launch(t, j.Ranks, command, flags...), j.Env...)
}

// Programs is for harness.Main. It holds all that were defined.
var Programs = harness.Programs{}

// Program is the name of a parallel program that takes parameters P, and whose rank 0 reports an R.
type Program[P, R any] string

// None is the parameters or the report of a program that has none.
type None struct{}

const reportPrefix = "report: "

// Define adds a program to Programs. It is for the initializer of a package's variable.
func Define[P, R any](name string, rank func(context.Context, *comm.Comm, P) (R, error)) Program[P, R] {
	Programs[name] = func(args []string) error {
		var params P
		if err := json.Unmarshal([]byte(args[0]), &params); err != nil {
			return err
		}
		return comm.Run(func(ctx context.Context, world *comm.Comm) error {
			report, err := rank(ctx, world, params)
			if err != nil {
				return fmt.Errorf("rank %d: %w", world.Rank(), err)
			}
			encoded, err := json.Marshal(report)
			if err == nil && world.Rank() == 0 {
				fmt.Printf("%s%s\n", reportPrefix, encoded)
			}
			return err
		})
	}
	return Program[P, R](name)
}

// Start starts the program.
func (p Program[P, R]) Start(t testing.TB, job Job, params P) *harness.Process {
	t.Helper()
	encoded, err := json.Marshal(params)
	if err != nil {
		t.Fatal(err)
	}
	return job.Start(t, harness.Program(string(p), string(encoded)))
}

// Run runs the program, which must succeed, and returns its report.
func (p Program[P, R]) Run(t testing.TB, job Job, params P) R {
	t.Helper()
	return p.Report(t, p.Start(t, job, params).Wait(), "")
}

// Report returns the report of a job that has ended. It must have printed exactly these errors, and failed if there are any.
func (p Program[P, R]) Report(t testing.TB, result harness.Result, stderr string) (report R) {
	t.Helper()
	_, text, _ := strings.Cut(result.Stdout, reportPrefix)
	err := json.NewDecoder(strings.NewReader(text)).Decode(&report)
	if err != nil || result.Stderr != stderr || (result.Code == 0) != (stderr == "") {
		t.Fatalf("%s exited with %d\n%s%s", p, result.Code, result.Stdout, result.Stderr)
	}
	return report
}

// Killed returns what launch prints about a rank that was killed.
func Killed(rank int) string { return fmt.Sprintf("launch: rank %d was killed by SIGKILL\n", rank) }
