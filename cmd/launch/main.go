// Launch starts a program as the ranks of one parallel job. See docs/launch.md.
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/front"
)

const (
	maxRanks    = 16384
	maxGrace    = 24 * time.Hour
	usageStatus = 2
)

const help = `Launch runs N copies of PROGRAM as the ranks of one job. ARGS are the program's.

Rank 0 reads the standard input, and the output of all ranks appears in whole lines.
If a rank fails, launch ends the others, names that rank and exits with its status.
Each rank's GOMAXPROCS is its share of the CPUs, at least 2, unless you have set it.`

func main() {
	agent.RunIfAsked()
	cmd := command()
	cmd.SetArgs(withMpiexecSpellings(cmd, os.Args[1:]))
	if err := cmd.Execute(); err != nil {
		fmt.Fprintf(os.Stderr, "launch: %v\nUsage: %s (see launch --help)\n", err, cmd.Use)
		os.Exit(usageStatus)
	}
}

func command() *cobra.Command {
	var job front.Job
	cmd := &cobra.Command{
		Use:     "launch -n N [flags] PROGRAM [ARGS...]",
		Long:    help,
		Example: "  launch -n 5 ./table data.bin",

		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},

		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return errors.New("no program to run")
			case !cmd.Flags().Changed("np"):
				return errors.New("give the number of ranks with -n, before the program")
			case job.Ranks < 1 || job.Ranks > maxRanks:
				return fmt.Errorf("-n is %d, but must be from 1 to %d", job.Ranks, maxRanks)
			case cmd.Flags().Changed("simulate-nodes") && (job.SimulatedNodes < 1 || job.SimulatedNodes > job.Ranks):
				return fmt.Errorf("--simulate-nodes is %d, but must be from 1 to the number of ranks, %d", job.SimulatedNodes, job.Ranks)
			case job.Grace < 0 || job.Grace > maxGrace:
				return fmt.Errorf("--grace is %v, but must be from 0 to %v", job.Grace, maxGrace)
			}
			job.Command = args
			if failure := front.Run(job); failure != nil {
				failure.Exit()
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.IntVarP(&job.Ranks, "np", "n", 0, "run `N` ranks, which may be more than there are CPUs (also -np)")
	flags.IntVar(&job.SimulatedNodes, "simulate-nodes", 0, "deal consecutive ranks onto `K` nodes on this machine, with TCP between them")
	flags.BoolVar(&job.KeepGoing, "keep-going", false, "let the others go on after a rank fails; the exit status still reports it")
	flags.DurationVar(&job.Grace, "grace", 5*time.Second, "how long ranks get to end after a signal such as Ctrl-C")
	return cmd
}

// withMpiexecSpellings lets long flags have one dash, as in -np. It leaves the program's arguments alone.
func withMpiexecSpellings(cmd *cobra.Command, args []string) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "-") && args[i] != "--"; i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		flag := cmd.Flags().Lookup(name)
		if flag != nil {
			args[i] = "--" + strings.TrimLeft(args[i], "-")
		} else if len(name) == 1 {
			flag = cmd.Flags().ShorthandLookup(name)
		}
		if flag != nil && flag.NoOptDefVal == "" && !hasValue {
			i++ // the flag's value
		}
	}
	return args
}
