package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/run"
)

func newRunCommand() *cobra.Command {
	var options run.Options
	command := &cobra.Command{
		Use:   "run [--report FILE] [--interval TIME] -- COMMAND [ARGUMENT...]",
		Short: "Run a command, then report its peak memory and the --mem to ask for",
		Long: `Run a command, then report its peak memory and the --mem to ask for.

The command keeps its input, output, signals and exit status. The summary goes to
standard error, and covers the command and all its descendants on this node.`,
		Example: `  shmtop run -- launch -n 5 ./program
  shmtop run --report memory-%h.json -- python3 train.py`,
		DisableFlagsInUseLine: true,
		RunE: func(command *cobra.Command, arguments []string) error {
			if len(arguments) == 0 {
				return &exitError{run.StatusFailed, errors.New("run needs a command, as in: shmtop run -- ./program")}
			}
			if options.Interval < 0 {
				return &exitError{run.StatusFailed, fmt.Errorf("--interval %v is negative", options.Interval)}
			}
			options.Summary = command.ErrOrStderr()
			status, err := run.Run(arguments, options)
			return &exitError{status, err}
		},
	}
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return &exitError{run.StatusFailed, fmt.Errorf("%w (see shmtop run --help)", err)}
	})
	command.Flags().SetInterspersed(false) // flags after the command's name are its own
	command.Flags().StringVar(&options.ReportPath, "report", "", "also write the result as JSON to `FILE`; %h is the host name")
	command.Flags().DurationVar(&options.Interval, "interval", 0, "sample every `TIME`, such as 1s (default: often at first, then less often)")
	return command
}
