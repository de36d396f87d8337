package main

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/history"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/passwd"
)

// tableRows is how many rows of a ranking a table has, unless --top says otherwise.
const tableRows = 20

// reportFlags holds the flags of shmtop report.
type reportFlags struct {
	format, user, account, by string
	asJSON                    bool
	since                     period
	top                       int
}

func newReportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "report {JOB... | --since TIME}",
		Short: "Show what recorded Slurm jobs needed, and what to ask for next time",
		Long: `Show what Slurm jobs asked for, what they needed, and what to ask for next time.
It reads the records of shmtop serve --record, while a job runs or afterwards.

JOB is 81723, 81723_5, 81723+1, or the number of a whole array. With --since, it
ranks jobs, users or accounts by the GiB-hours that they asked for and did not need.`,
		Example: `  shmtop report 81723
  shmtop report --json 81723_5
  shmtop report --since 7d --user "$USER"
  shmtop report --since 30d --by account --format csv`,
	}
	source := history.Source{Store: addFrom(command), Warn: func(err error) { warn(command, err) }}
	var f reportFlags
	flags := command.Flags()
	flags.StringVarP(&f.format, "format", "f", "table", "print as `NAME`: table, json or csv")
	flags.BoolVar(&f.asJSON, "json", false, "the same as --format json")
	flags.Var(&f.since, "since", "rank the jobs that ran within this `TIME`, as 7d or 12h")
	flags.Lookup("since").DefValue = ""
	flags.StringVarP(&f.user, "user", "u", "", "rank only the jobs of `USER`, a name or a uid")
	flags.StringVarP(&f.account, "account", "A", "", "rank only the jobs of `ACCOUNT`")
	flags.StringVar(&f.by, "by", string(history.ByJob), "rank by `KEY`: job, user or account")
	flags.IntVar(&f.top, "top", 0, fmt.Sprintf("list only `N` rows, or all with 0 (default %d in a table)", tableRows))
	command.MarkFlagsMutuallyExclusive("json", "format")

	command.RunE = func(command *cobra.Command, ids []string) error {
		if f.asJSON {
			f.format = "json"
		}
		switch {
		case !slices.Contains([]string{"table", "json", "csv"}, f.format):
			return fmt.Errorf("unknown format %q: want table, json or csv", f.format)
		case len(ids) > 0 && slices.ContainsFunc([]string{"since", "user", "account", "by", "top"}, flags.Changed):
			return errors.New("--since, --user, --account, --by and --top rank jobs, and take no job id")
		case len(ids) > 0:
			return f.printJobs(command, source, ids)
		case flags.Changed("since"):
			return f.printRanking(command, source)
		}
		return errors.New("name a job, or a period such as --since 7d (see shmtop report --help)")
	}
	return command
}

// printJobs prints the jobs that have a record, and fails if any has none.
func (f *reportFlags) printJobs(command *cobra.Command, source history.Source, ids []string) error {
	found, err := source.Find(command.Context(), ids)
	if err != nil {
		return err
	}
	if len(found.Jobs) > 0 {
		err = f.print(command.OutOrStdout(), found)
	}
	for _, missing := range found.Missing {
		warn(command, missing)
	}
	if len(found.Missing) > 0 {
		return &exitError{status: 1, cause: err}
	}
	return err
}

func (f *reportFlags) printRanking(command *cobra.Command, source history.Source) error {
	given := command.Flags().Changed
	by, err := history.ParseBy(f.by)
	switch {
	case err != nil:
		return err
	case f.top < 0:
		return errors.New("--top must not be negative")
	case given("user") && f.user == "", given("account") && f.account == "":
		return errors.New("the user or account to rank is empty")
	case !given("top") && f.format == "table":
		f.top = tableRows
	}
	query := record.Query{Since: time.Now().Add(-time.Duration(f.since.seconds)).Truncate(time.Second), Account: f.account}
	if given("user") {
		// Records outlive accounts, so a number needs none.
		uid, err := strconv.Atoi(f.user)
		if err != nil {
			uid, err = passwd.UID(f.user)
		}
		if err != nil {
			return err
		}
		query.UID = &uid
	}
	ranking, err := source.Rank(command.Context(), query, by, f.top)
	if err != nil {
		return err
	}
	return f.print(command.OutOrStdout(), ranking)
}

// answer is a result of shmtop report, which also encodes as JSON.
type answer interface {
	Text(width int) string
	Rows() [][]string
}

func (f *reportFlags) print(out io.Writer, a answer) error {
	switch f.format {
	case "json":
		return show.JSON(out, a)
	case "csv":
		return csv.NewWriter(out).WriteAll(a.Rows())
	}
	_, err := io.WriteString(out, a.Text(terminalWidth()))
	return err
}

func warn(command *cobra.Command, err error) {
	fmt.Fprintln(command.ErrOrStderr(), "shmtop:", show.Text(err.Error()))
}

// recordsDir returns the directory of records that commands read unless --from names another.
func recordsDir() string { return cmp.Or(os.Getenv("SHMTOP_RECORDS"), "/var/lib/shmtop") }

// addFrom adds --from to a command, and returns the store that the flag selects once it is parsed. The store names each record that
// it skips on standard error, once.
func addFrom(command *cobra.Command) *record.Store {
	named := map[string]bool{}
	store := &record.Store{Skipped: func(err error) {
		if !named[err.Error()] {
			warn(command, fmt.Errorf("skipped %w", err))
		}
		named[err.Error()] = true
	}}
	command.Flags().StringVar(&store.Dir, "from", recordsDir(), "read the records in `DIR`; $SHMTOP_RECORDS sets the default")
	return store
}
