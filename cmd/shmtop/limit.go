package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/limit"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func newLimitCommand() *cobra.Command {
	var options limit.Options
	command := &cobra.Command{
		Use:   "limit {--job ID | --pid PID | --cgroup PATH} [SIZE | --from REPORT]",
		Short: "Set a cgroup's memory limit from what its job needs",
		Long: `Set a cgroup's memory limit: to what its job needs now, or to the peak in a report
of shmtop run, plus a margin; or to SIZE.

A limit that would kill or stall the job is refused, and nothing is changed.`,
		Example: `  shmtop limit --job 81723 --dry-run
  shmtop limit --cgroup /batch/search --from memory.json --margin 10%
  shmtop limit --pid 4242 12G`,
		Args: cobra.MaximumNArgs(1),
	}
	selected := addSelection(command)
	flags := command.Flags()
	flags.Lookup("job").Usage = "limit the job with this `ID`, from shmtop's table or from squeue"
	flags.Lookup("pid").Usage = "limit the cgroup of process `PID`"
	flags.Lookup("cgroup").Usage = "limit cgroup `PATH`"
	flags.StringVar(&options.ReportPath, "from", "", "take the peak in `REPORT`, saved by shmtop run --report")
	margin := flags.String("margin", "", "add `AMOUNT`, as 10% or 512M (default: 20%, or nothing to a SIZE)")
	flags.BoolVar(&options.DryRun, "dry-run", false, "only say what would be changed")

	command.RunE = func(command *cobra.Command, arguments []string) error {
		if !slices.ContainsFunc([]string{"job", "pid", "cgroup"}, flags.Changed) {
			return errors.New("say what to limit, with --job, --pid or --cgroup")
		}
		s, err := selected.sampler(command)
		if err != nil {
			return err
		}
		if flags.Changed("from") && (options.ReportPath == "" || len(arguments) > 0) {
			return errors.New("--from takes a report's name, and cannot be combined with a SIZE")
		}
		if len(arguments) > 0 {
			bytes, err := size.Parse(arguments[0])
			if err != nil {
				return err
			}
			options.Size = &bytes
		}
		if flags.Changed("margin") {
			options.Margin, err = limit.ParseMargin(*margin)
			if err != nil {
				return fmt.Errorf("--margin: %w", err)
			}
		}
		return limit.Set(command.OutOrStdout(), s.Collector, s.Scope, options)
	}
	return command
}
