// Package release holds what both commands add to cobra: the version, plain errors for flags, and the man pages and shell
// completions for packaging.
package release

import (
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in packaging/build.
var version string

// Stamp adds --version to a command. The flag has no short form, since -v means verbose to mpiexec.
func Stamp(command *cobra.Command) {
	command.Version = version
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		command.Version = info.Main.Version
	}
	command.Flags().Bool("version", false, "print the version")
}
