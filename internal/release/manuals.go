//go:build manuals

package release

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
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
		describeFlags(c)
	}
	header := &doc.GenManHeader{Source: "onecopy " + command.Version, Manual: "onecopy"}
	return errors.Join(err, doc.GenManTree(command, header, man))
}

var escapeMarkdown = strings.NewReplacer("[", `\[`, "]", `\]`, "_", `\_`, "*", `\*`).Replace

// describeFlags adds a command's flags to its description as --help words them, and hides them from cobra's own list, which
// would show --hosts LIST as --hosts=[].
func describeFlags(command *cobra.Command) {
	if strings.HasSuffix(command.UseLine(), "[flags]") && !strings.Contains(command.Use, "[flags]") {
		command.Use += " [flags]" // cobra adds this only for flags that are not hidden
	}
	command.InitDefaultHelpFlag()
	command.Long += "\n\n# OPTIONS\n"
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		var alone pflag.FlagSet
		alone.AddFlag(flag)
		name, meaning, _ := strings.Cut(escapeMarkdown(strings.TrimSpace(alone.FlagUsages())), "  ")
		command.Long += fmt.Sprintf("**%s**\n: %s\n\n", name, strings.TrimSpace(meaning))
		flag.Hidden = true
	})
}
