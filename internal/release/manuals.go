//go:build manuals

package release

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// Execute writes a command's man pages and completions below the working directory, which stands for /usr/share.
func Execute(command *cobra.Command) error {
	const man, bash, zsh, fish = "man/man1/", "bash-completion/completions/", "zsh/site-functions/", "fish/vendor_completions.d/"
	for _, dir := range []string{man, bash, zsh, fish} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	name := command.Name()
	err := errors.Join(
		command.GenBashCompletionFileV2(bash+name, true),
		command.GenZshCompletionFile(zsh+"_"+name),
		command.GenFishCompletionFile(fish+name+".fish", true),
	)
	for _, c := range append(command.Commands(), command) {
		// The help becomes Markdown, where it takes four spaces to keep a table's lines apart.
		c.Long = strings.ReplaceAll(c.Long, "\n  ", "\n    ")
		c.DisableAutoGenTag = true
	}
	header := &doc.GenManHeader{Source: "onecopy " + command.Version, Manual: "onecopy"}
	return errors.Join(err, doc.GenManTree(command, header, man))
}
