package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// recordsDir returns the directory of records that commands read unless --from names another.
func recordsDir() string { return cmp.Or(os.Getenv("SHMTOP_RECORDS"), "/var/lib/shmtop") }

// addFrom adds --from to a command, and returns the store that the flag selects once it is parsed. The store names each record that
// it skips on standard error, once.
func addFrom(command *cobra.Command) *record.Store {
	named := map[string]bool{}
	store := &record.Store{Skipped: func(err error) {
		if !named[err.Error()] {
			fmt.Fprintln(command.ErrOrStderr(), "shmtop: skipped", show.Text(err.Error()))
		}
		named[err.Error()] = true
	}}
	command.Flags().StringVar(&store.Dir, "from", recordsDir(), "read the records in `DIR`; $SHMTOP_RECORDS sets the default")
	return store
}
