package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

func newRanksCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "ranks",
		Short: "Show what the ranks of onecopy jobs wait for, and explain a hang",
		Long: `Show the queue, traffic and waits of each rank of the onecopy jobs on this node.

Ranks that wait for the same thing are grouped. A deadlock is reported with its
cycle, and a rank in a different call from the rest is named. It works under
any launcher, and does not disturb the job.`,
		Example: `  shmtop ranks
  shmtop ranks --job 81723 --json`,
		Args: cobra.NoArgs,
	}
	asJSON := command.Flags().Bool("json", false, "print the ranks and findings as JSON")
	printOnce(command, func(out io.Writer, reading sampler.Reading) error {
		if *asJSON {
			return show.RanksJSON(out, reading.Report, reading.Runs)
		}
		return show.Layout{Width: terminalWidth()}.Ranks(out, reading.Report, reading.Runs)
	})
	return command
}
