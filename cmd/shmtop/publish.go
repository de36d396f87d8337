package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/publish"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

func newPublishCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "publish",
		Short: "Write finished jobs' recorded memory into Slurm's database, for sacct to show",
		Long: `Write finished jobs' recorded memory into Slurm's database, for sacct to show.
Run it on one host, as root or as one of Slurm's administrators.

It adds a note to the end of the field, and can be run again at any time. A job
is left out, and named, if that would damage what others wrote in the field.`,
		Example: `  shmtop publish
  sacct -X -j 81723 -o JobID,ReqMem,AdminComment%60`,
		Args: cobra.NoArgs,
	}
	options := publish.Options{Store: addFrom(command)}
	flags := command.Flags()
	field := flags.String("field", string(slurm.Fields[0]), fmt.Sprint("write to the field `NAME`, one of ", slurm.Fields))
	since := period{seconds(7 * day)}
	flags.Var(&since, "since", "look at the jobs that ended within this `TIME`")
	flags.BoolVar(&options.DryRun, "dry-run", false, "only list what would be written")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		options.Field, err = slurm.ParseField(*field)
		if err != nil {
			return fmt.Errorf("--field: %w", err)
		}
		options.Since = time.Now().Add(-time.Duration(since.seconds))
		options.Out, options.Notes = command.OutOrStdout(), command.ErrOrStderr()
		return publish.Run(command.Context(), options)
	}
	return command
}
