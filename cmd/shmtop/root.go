package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

func newRootCommand() *cobra.Command {
	var (
		collector accounting.Collector
		asJSON    bool
		pid       int
	)
	command := &cobra.Command{
		Use:   "shmtop",
		Short: "Show the memory that jobs really use, counting shared memory once",
		Long: `Show the memory that jobs really use, counting shared memory once.

  TOTAL    the job's fair share of this node's memory; it adds up over jobs
  NEED     what the job cannot do without; base limits on this
  RSS SUM  what adding up top or ps gives: shared pages once per process`,
		Example: `  shmtop
  shmtop --json --pid 4242
  shmtop run -- launch -n 5 ./program`,
		Args:          cobra.NoArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(command *cobra.Command, _ []string) error {
			scope, write := accounting.Node(), show.Table
			if command.Flags().Changed("pid") {
				scope, write = accounting.Tree(pid), show.Details
			}
			if asJSON {
				write = show.JSON[*accounting.Report]
			}
			sample, err := collector.Collect(scope)
			if err != nil {
				return err
			}
			return write(command.OutOrStdout(), accounting.Derive(sample))
		},
	}
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, command.CommandPath())
	})
	flags := command.Flags()
	flags.BoolVar(&asJSON, "json", false, "print the report as JSON")
	flags.IntVarP(&pid, "pid", "p", 0, "show process `PID` and its descendants as one job")
	flags.StringVar(&collector.ProcRoot, "proc", "/proc", "read the proc file system at `DIR`")
	return command
}
