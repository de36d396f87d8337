package main

import (
	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

func newRanksCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "ranks",
		Short: "Show what the ranks of onecopy jobs wait for, and explain a hang",
		Long: `Show the queue, traffic and waits of each rank of the onecopy jobs on this node.

Ranks that wait for the same thing are grouped, and the odd one or the cycle is
named. It works under any launcher, and does not disturb the job.`,
		Example: `  shmtop ranks
  shmtop ranks --job 81723 --json`,
		Args: cobra.NoArgs,
	}
	selected := addSelection(command)
	asJSON := command.Flags().Bool("json", false, "print the ranks and findings as JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		reading := selected.readOnce(command)
		if reading.Err != nil {
			return reading.Err
		}
		if *asJSON {
			return show.RanksJSON(command.OutOrStdout(), reading.Report, reading.Runs)
		}
		return show.Layout{Width: terminalWidth()}.Ranks(command.OutOrStdout(), reading.Report, reading.Runs)
	}
	return command
}
