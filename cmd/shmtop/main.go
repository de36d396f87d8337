// Shmtop shows how much memory jobs really use, counting what their processes share once.
//
// This package only defines the commands and their flags. The work is done under internal.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/release"
)

// exitError ends shmtop with a chosen status. Its cause, if it has one, is printed.
type exitError struct {
	status int
	cause  error
}

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d", e.status) }

func main() {
	root := newRootCommand()
	root.AddCommand(newRunCommand(), newSegmentsCommand(), newCleanCommand(), newServeCommand(), newRanksCommand())
	root.AddCommand(newLimitCommand(), newDoctorCommand(), newGuardCommand(), newProbeCommand())
	root.AddCommand(newReportCommand(), newPublishCommand(), newRightsizeCommand())
	explainArguments(root)
	release.Stamp(root)
	err := release.Execute(root)
	if err == nil {
		return
	}
	status := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.cause
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "shmtop:", show.Text(err.Error()))
	}
	os.Exit(status)
}
