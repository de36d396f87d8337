package main

import (
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/leftovers"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/shm"
)

func newSegmentsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "segments",
		Short: "List shared segments and who holds them, with orphans marked",
		Long: `List each piece of shared memory on this node once, largest first, with the jobs
that hold it.

A file in /dev/shm or a System V segment is marked ORPHAN if no process holds it,
and "none seen" if a process that could not be read might. See also shmtop clean.`,
		Example: `  shmtop segments
  shmtop segments --job 81723 --json`,
		Args: cobra.NoArgs,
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
		Use:   "clean [--job ID]",
		Short: "Remove the shared memory that ended jobs left behind",
		Long: `Remove the shared memory that ended jobs left behind on this node.

Without --job, remove the files that your killed onecopy jobs left in /dev/shm.
With --job, remove the files in /dev/shm and the System V segments that the record
of an ended Slurm job ties to it, whatever program made them.

Anything that is still in use is kept.`,
		Example: `  shmtop clean
  shmtop clean --job 81723 --dry-run`,
		Args: cobra.NoArgs,
	}
	dryRun := command.Flags().Bool("dry-run", false, "only list what would be removed")
	job := command.Flags().StringP("job", "j", "", "clean up after the Slurm job with this `ID`, as 81723, 81723_5 or 81723+1")
	store := addFrom(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if command.Flags().Changed("job") {
			cleaner := leftovers.Cleaner{Store: store, DryRun: *dryRun, Out: command.OutOrStdout()}
			return cleaner.Clean(command.Context(), strings.TrimPrefix(*job, "slurm:"))
		}
		if command.Flags().Changed("from") {
			return errors.New("--from needs --job")
		}
		if *dryRun {
			return show.StaleFiles(command.OutOrStdout(), "Would remove", shm.FindStale())
		}
		return show.StaleFiles(command.OutOrStdout(), "Removed", shm.RemoveStale())
	}
	return command
}
