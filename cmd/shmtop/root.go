package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/live"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/stream"
	"github.com/onecopy-hpc/onecopy/internal/release"
)

func newRootCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "shmtop",
		Short: "Show the memory that jobs really use, counting shared memory once",
		Long: `Show the memory that jobs really use, counting shared memory once: live on a
terminal, and as one table when piped.

  TOTAL    the job's fair share of this node's memory; it adds up over jobs
  NEED     what the kernel charges and cannot reclaim; base limits on this
  RSS SUM  what adding up top or ps gives: shared pages once per process
  SAVES    what a copy of the shared pages for each process would add`,
		Example: `  shmtop
  shmtop --json --pid 4242
  shmtop --job 81723 --interval 10 --format csv > memory.csv
  shmtop run -- launch -n 5 ./program
  shmtop report 81723`,
		Args:                       refuseUnknownCommand,
		SuggestionsMinimumDistance: 2,
		SilenceErrors:              true,
		SilenceUsage:               true,
	}
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", release.PlainFlagError(err), command.CommandPath())
	})
	selected := addSelection(command)
	selected.addSampling(command)
	flags := command.Flags()
	format := flags.StringP("format", "f", "", "print as `NAME`: "+stream.Formats)
	asJSON := flags.Bool("json", false, "the same as --format json")
	count := flags.IntP("count", "n", 0, "stop after `N` samples")
	command.MarkFlagsMutuallyExclusive("json", "format")

	command.RunE = func(command *cobra.Command, _ []string) error {
		given := flags.Changed
		if given("count") && *count < 1 {
			return errors.New("--count must be at least 1")
		}
		s, err := selected.sampler(command)
		if err != nil {
			return err
		}
		switch {
		case *asJSON:
			*format = "json"
		case given("format"):
		case !given("count") && interactive():
			return live.Run(command.Context(), s)
		default:
			*format = "table"
		}
		if !given("count") && !given("interval") {
			*count = 1
		}
		return stream.Print(command.Context(), s, stream.Options{
			Format: *format, Count: *count, Out: command.OutOrStdout(), Notes: command.ErrOrStderr(),
			Layout: show.Layout{
				Width: terminalWidth(), CgroupsOnly: selected.cgroupsOnly,
				Details: given("pid") || given("job") || given("cgroup"),
			},
		})
	}
	return command
}

func interactive() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb"
}
