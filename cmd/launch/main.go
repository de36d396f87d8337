// Launch starts a program as the ranks of one parallel job. See docs/launch.md.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/front"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/options"
	"github.com/onecopy-hpc/onecopy/internal/release"
)

const usageStatus = 2

const help = `Launch runs N copies of PROGRAM as the ranks of one job. ARGS are the program's.

Ranks run on the hosts that you name, else on those of the Slurm or PBS allocation, else here.
Rank 0 reads the standard input, and the output of all ranks appears in whole lines.
If a rank fails, launch ends the others, names that rank and exits with its status.
Each rank's GOMAXPROCS is its share of the CPUs, at least 2, unless you have set it.
Long flags may have one dash, as with mpiexec: -np, -hosts, -hostfile, -ppn, -wdir.`

func main() {
	agent.RunIfAsked()
	agent.RestartIfMemoryIsShort()
	cmd := command()
	cmd.SetArgs(withMpiexecSpellings(cmd, os.Args[1:]))
	if err := release.Execute(cmd); err != nil {
		fmt.Fprintf(os.Stderr, "launch: %v\nUsage: %s (see launch --help)\n", err, cmd.Use)
		os.Exit(usageStatus)
	}
}

func command() *cobra.Command {
	o := options.Options{Job: front.Job{
		Grace: 5 * time.Second, JoinTimeout: time.Minute, ExitTimeout: 15 * time.Second,
		// TCP's backoff can double the silence of an outage, and the ranks survive one of up to a minute.
		HostTimeout: 2 * time.Minute,
	}}
	var dryRun bool
	cmd := &cobra.Command{
		Use:     "launch -n N [flags] PROGRAM [ARGS...]",
		Short:   "Start a program as the ranks of one parallel job",
		Long:    help,
		Example: "  launch -n 5 ./table data.bin\n  launch --hosts 'node[01-04]' --ranks-per-node 8 ./heat",

		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},

		RunE: func(cmd *cobra.Command, args []string) error {
			job, err := o.Resolve(args, cmd.Flags().Changed)
			if err != nil {
				return err
			}
			if dryRun {
				return job.Describe(os.Stdout)
			}
			if failure := front.Run(job); failure != nil {
				failure.Exit()
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.IntVarP(&o.Place.Ranks, "np", "n", 0, "run `N` ranks, which may be more than there are CPUs (default: the hosts' slots)")
	flags.StringVarP(&o.Place.Hosts, "hosts", "H", "", "run on the hosts in `LIST`, such as a,b:4,node[01-08]")
	flags.StringVarP(&o.Place.Hostfile, "hostfile", "f", "", "run on the hosts in `FILE`, in the form of Hydra, Open MPI or PBS")
	flags.IntVar(&o.Place.RanksPerNode, "ranks-per-node", 0, "put `N` ranks on each host, whatever its slots (also -ppn)")
	flags.StringVar(&o.Job.SSH, "ssh", "", "reach hosts with this `COMMAND`, even under Slurm (default: ssh in batch mode)")
	flags.IntVar(&o.Job.SimulatedNodes, "simulate-nodes", 0, "deal consecutive ranks onto `K` nodes on this machine, with TCP between them")
	flags.BoolVar(&dryRun, "dry-run", false, "print where the ranks would run, and start nothing")
	flags.StringVar(&o.Bind, "bind", "none", "bind ranks `TO` none, or core: each gets an equal share of its host's cores")
	flags.StringArrayVarP(&o.Env, "env", "x", nil, "set `NAME[=VALUE]` for all ranks; may be repeated")
	flags.StringVar(&o.Job.Dir, "wdir", "", "run the ranks in `DIR` (default: this directory, on every host)")
	flags.StringVar(&o.Interface, "interface", "", "use the network interface or subnet `NAME` between nodes")
	flags.StringVar(&o.PortRange, "port-range", "", "listen only on the ports `FIRST-LAST`; a host needs one for each rank")
	flags.BoolVar(&o.Job.TagOutput, "tag-output", false, "begin each line with its rank, as in [3]")
	flags.StringVar(&o.Job.OutputDir, "output-dir", "", "write each rank's output to rank-N.out and rank-N.err in `DIR`")
	flags.BoolVar(&o.Job.KeepGoing, "keep-going", false, "let the others go on after a rank fails; the exit status still reports it")
	flags.Var((*options.Duration)(&o.Job.Timeout), "timeout", "end the job after this time, with status 124")
	flags.Lookup("timeout").DefValue = "" // or the help would promise one of 0s
	flags.Var((*options.Duration)(&o.Job.Grace), "grace", "how long ranks get to end after a signal such as Ctrl-C, or the timeout")
	flags.Var((*options.Duration)(&o.Job.JoinTimeout), "join-timeout", "how long ranks wait for another to join; 0 is for ever")
	flags.Var((*options.Duration)(&o.Job.ExitTimeout), "exit-timeout", "how long the first rank to fail gets to clean up and print its error")
	flags.Var((*options.Duration)(&o.Job.HostTimeout), "host-timeout", "how long a host may be silent before it counts as lost")
	release.Stamp(cmd)
	return cmd
}

// withMpiexecSpellings lets long flags have one dash, as in -np. It leaves the program's arguments alone.
func withMpiexecSpellings(cmd *cobra.Command, args []string) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "-") && args[i] != "--"; i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if name == "ppn" {
			name, args[i] = "ranks-per-node", strings.Replace(args[i], "ppn", "ranks-per-node", 1)
		}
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
