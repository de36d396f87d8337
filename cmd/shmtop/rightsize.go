package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/rightsize"
)

func newRightsizeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rightsize ARRAY",
		Short: "Lower the memory of a Slurm array's pending tasks to what its finished tasks needed",
		Long: `Lower the memory of a Slurm array's pending tasks to what its finished tasks
needed, so that more of them run at once. Run it as the array's owner.

It changes --mem or --mem-per-cpu, whichever the array asked with. It fails, and
changes nothing, if too few tasks have finished, if they differ too much, or if
one was killed for lack of memory.`,
		Example: "  shmtop rightsize 81723 --dry-run",
		Args:    cobra.ExactArgs(1),
	}
	options := rightsize.Options{Store: addFrom(command)}
	command.Flags().IntVar(&options.MinFinished, "min-finished", 3, "refuse until `N` tasks have completed")
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only say what would change")
	command.RunE = func(command *cobra.Command, args []string) error {
		if options.MinFinished < 1 {
			return errors.New("--min-finished must be at least 1")
		}
		options.Array, options.Out = args[0], command.OutOrStdout()
		return rightsize.Run(command.Context(), options)
	}
	return command
}
