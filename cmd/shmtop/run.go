package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/run"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurmjob"
)

func newRunCommand() *cobra.Command {
	var options run.Options
	var limits enforcement
	var interval runInterval
	command := &cobra.Command{
		Use:   "run [--report FILE] [--limit SIZE] [--slurm-comment] -- COMMAND [ARGUMENT...]",
		Short: "Run a command, then report its peak memory and the --mem to ask for",
		Long: `Run a command, then report its peak memory and the --mem to ask for.

The command keeps its input, output, signals and exit status. The summary goes to
standard error, and covers the command and all its descendants on this node, with
the shared memory and buffers that they leave. In a Slurm job it covers the whole
job, on every node.`,
		Example: `  shmtop run -- launch -n 5 ./program
  shmtop run --report memory-%j.json -- python3 train.py
  shmtop run --limit 8G --slurm-comment -- srun ./program`,
		DisableFlagsInUseLine: true,
		RunE: func(command *cobra.Command, arguments []string) error {
			if len(arguments) == 0 {
				return &exitError{run.StatusFailed, errors.New("run needs a command, as in: shmtop run -- ./program")}
			}
			if given := command.Flags().Changed; limits.limit == 0 && (given("dry-run") || given("grace")) {
				return &exitError{run.StatusFailed, errors.New("--dry-run and --grace need a --limit")}
			}
			options.Interval = time.Duration(interval.seconds)
			options.Limit = int64(limits.limit)
			options.Policy = limits.policy()
			options.Summary = command.ErrOrStderr()
			status, err := run.Run(arguments, options)
			return &exitError{status, err}
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return &exitError{run.StatusFailed, fmt.Errorf("%w (see shmtop run --help)", err)}
	})
	command.Flags().SetInterspersed(false) // flags after the command's name are its own
	command.Flags().StringVar(&options.ReportPattern, "report", "", "also save the result as JSON in `FILE`; %h is the host, and %j, %A, %a and %x are as in Slurm")
	command.Flags().VarP(&interval, "interval", "i", "`TIME` between samples, as 5 or 500ms (default: short at first, then longer)")
	command.Flags().Lookup("interval").DefValue = "" // the help would show 0s
	command.Flags().BoolVar(&options.SlurmComment, "slurm-comment", false, "add the peak and the suggestion to the Slurm job's comment")
	limits.addTo(command)
	return command
}

// runInterval is the time between the samples of shmtop run, or 0 to let it choose.
type runInterval struct{ seconds }

func (i *runInterval) Set(text string) error {
	if duration, err := time.ParseDuration(text); err == nil && duration == 0 {
		i.seconds = 0
		return nil
	}
	return i.seconds.Set(text)
}

func newProbeCommand() *cobra.Command {
	return &cobra.Command{
		Use: slurmjob.ProbeCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return slurmjob.Probe(command.InOrStdin(), command.OutOrStdout())
		},
	}
}
