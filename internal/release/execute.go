//go:build !manuals

package release

import "github.com/spf13/cobra"

// Execute runs a command. Built with the tag "manuals", it writes the command's manuals instead.
func Execute(command *cobra.Command) error { return command.Execute() }
