// Package release gives the commands their version, and the packages their man pages and completions.
package release

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in packaging/build.
var version string

// Stamp gives a command its --version. That has no short form, since -v means verbose to mpiexec.
func Stamp(command *cobra.Command) {
	command.Version = version
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		command.Version = info.Main.Version
	}
	command.Flags().Bool("version", false, "print the version")
}
