package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/shm"
)

func newSegmentsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "segments",
		Short: "List shared segments and who holds them, with orphans marked",
		Args:  cobra.NoArgs,
	}
	asJSON := command.Flags().Bool("json", false, "print the list as JSON")
	printOnce(command, func(out io.Writer, reading sampler.Reading) error {
		if *asJSON {
			return show.SegmentsJSON(out, reading.Report)
		}
		return show.Layout{Width: terminalWidth()}.Segments(out, reading.Report)
	})
	return command
}

func newCleanCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "clean",
		Short: "Remove the files that your killed onecopy jobs left in /dev/shm",
		Long: `Remove the files that your killed onecopy jobs left in /dev/shm.

Files of other programs or users, and those still in use, are never touched.`,
		Args: cobra.NoArgs,
	}
	dryRun := command.Flags().Bool("dry-run", false, "only list what would be removed")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *dryRun {
			return show.StaleFiles(command.OutOrStdout(), "Would remove", shm.FindStale())
		}
		return show.StaleFiles(command.OutOrStdout(), "Removed", shm.RemoveStale())
	}
	return command
}
