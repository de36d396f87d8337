// Launch starts a program as the ranks of one parallel job. See docs/launch.md.
package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/controller"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/options"
	"github.com/onecopy-hpc/onecopy/internal/release"
)

const usageStatus = 2

const help = `Run N copies of PROGRAM as the ranks of one job. ARGS go to the program.

Ranks run on the hosts that you name, or else on those of the batch job (Slurm,
PBS, Grid Engine, LSF), or else on this machine. If a rank fails, launch ends the
others, names that rank and exits with its status.

Rank 0 reads the standard input, and the output of all ranks appears in whole
lines. Each rank's GOMAXPROCS is its share of the CPUs, at least 2, unless you
have set it.

A lone ":" starts another program of the same job. The usual flags of mpiexec and
mpirun work too. The others are refused, with what to write instead.`

func main() {
	agent.RunIfAsked()
	agent.RestartIfMemoryIsShort()
	var later [][]string
	cmd := command(&later)
	parts, err := options.Split(cmd.Flags(), os.Args[1:])
	if err == nil {
		later = parts[1:]
		cmd.SetArgs(append([]string{}, parts[0]...)) // never nil, which would make cobra parse os.Args
		err = release.Execute(cmd)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "launch: %v\nUsage: %s (see launch --help)\n", release.PlainFlagError(err), cmd.Use)
		os.Exit(usageStatus)
	}
}

// command returns the cobra command. Cobra parses the part of the command line before the first ":". The command's RunE
// then parses each of the later parts, which hold one more program each.
func command(later *[][]string) *cobra.Command {
	o := options.Options{Job: controller.Job{
		Grace: 5 * time.Second, JoinTimeout: time.Minute, ExitTimeout: 15 * time.Second,
		// The ranks survive an outage of up to a minute, and TCP's backoff can make the silence twice as long.
		HostTimeout: 2 * time.Minute,
	}}
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "launch -n N [flags] PROGRAM [ARGS...]",
		Short: "Start a program as the ranks of one parallel job",
		Long:  help,
		Example: `  launch -n 5 ./table data.bin
  launch --hosts 'node[01-04]' --ranks-per-node 8 ./heat
  launch -n 1 ./ocean : -n 2 ./air`,

		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},

		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.AddApp(cmd.Flags()); err != nil {
				return err
			}
			for _, part := range *later {
				if err := cmd.Flags().Parse(part); err != nil {
					return err
				}
				if isOn(cmd, "help") || isOn(cmd, "version") {
					cmd.SetArgs(part)
					return cmd.Execute() // cobra prints the help or the version, and does not call RunE again
				}
				if err := o.AddApp(cmd.Flags()); err != nil {
					return err
				}
			}
			job, err := o.Resolve(cmd.Flags().Changed)
			if err != nil {
				return err
			}
			if dryRun {
				return job.Describe(os.Stdout)
			}
			if failure := controller.Run(job); failure != nil {
				failure.Exit()
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.IntVarP(&o.App.Ranks, "np", "n", 0, "run `N` ranks, which may be more than there are CPUs (default: the hosts' slots)")
	flags.StringArrayVarP(&o.App.Hosts, "hosts", "H", nil, "run on the hosts in `LIST`, such as a,b:4,node[01-08]")
	flags.StringArrayVarP(&o.App.Hostfiles, "hostfile", "f", nil, "run on the hosts in `FILE`, in the format of Hydra, Open MPI, PBS, LSF or Grid Engine")
	flags.IntVar(&o.Place.RanksPerNode, "ranks-per-node", 0, "put `N` ranks on each host, whatever its slots (also -ppn)")
	flags.StringVar(&o.Job.SSH, "ssh", "", "reach hosts with this `COMMAND`, even under Slurm (default: ssh in batch mode)")
	flags.IntVar(&o.Job.SimulatedNodes, "simulate-nodes", 0, "split the ranks into `K` nodes on this machine, with TCP between them")
	flags.BoolVar(&dryRun, "dry-run", false, "print where the ranks would run, and start nothing")
	flags.StringVar(&o.Bind, "bind", "none", "pin ranks to CPUs by `POLICY`: none, core (an equal share of the cores) or one-core")
	flags.StringArrayVarP(&o.App.Env, "env", "x", nil, "set `NAME[=VALUE]` for the program's ranks; may be repeated")
	flags.StringArrayVar(&o.Env, "genv", nil, "set `NAME=VALUE` for the ranks of all programs")
	flags.StringVar(&o.App.Dir, "wdir", "", "run the ranks in `DIR` (default: this directory, on every host)")
	flags.StringVar(&o.Interface, "interface", "", "use the network interface or subnet `NAME` between nodes")
	flags.StringVar(&o.PortRange, "port-range", "", "listen only on the ports `FIRST-LAST`; a host needs one for each rank")
	flags.BoolVar(&o.Job.TagOutput, "tag-output", false, "begin each line with its rank, as in [3]")
	flags.StringVar(&o.Job.OutputDir, "output-dir", "", "write each rank's output to rank-N.out and rank-N.err in `DIR`")
	flags.BoolVar(&o.Job.KeepGoing, "keep-going", false, "let the others go on after a rank fails; the exit status still reports it")
	flags.Var((*options.Duration)(&o.Job.Timeout), "timeout", "after this time, say what the ranks wait for, end the job and exit with 124")
	flags.Lookup("timeout").DefValue = "" // hides the default, which the help would show as 0s
	flags.Var((*options.Duration)(&o.Job.Grace), "grace", "how long ranks get to end after a signal such as Ctrl-C, or the timeout")
	flags.Var((*options.Duration)(&o.Job.JoinTimeout), "join-timeout", "how long ranks wait for another to join; 0 is for ever")
	flags.Var((*options.Duration)(&o.Job.ExitTimeout), "exit-timeout", "how long the first rank to fail gets to clean up and print its error")
	flags.Var((*options.Duration)(&o.Job.HostTimeout), "host-timeout", "how long a host may be silent before it counts as lost")
	// These hidden flags receive the flags of other launchers that have no documented equivalent in launch.
	flags.StringVar(&o.MapBy, "map-by", "", "")
	flags.BoolVar(&o.Place.OnlySSH, "only-ssh", false, "")
	flags.Lookup("map-by").Hidden, flags.Lookup("only-ssh").Hidden = true, true
	release.Stamp(cmd)
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	return cmd
}

func isOn(cmd *cobra.Command, flag string) bool { return cmd.Flag(flag).Value.String() == "true" }
