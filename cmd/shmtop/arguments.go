package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// slurmJobID matches 81723, 81723_5 and 81723+1.
var slurmJobID = regexp.MustCompile(`^\d+([_+]\d+)?$`)

// refuseUnknownCommand fails if the root command has an argument, and says what the user may have meant.
func refuseUnknownCommand(root *cobra.Command, arguments []string) error {
	if len(arguments) == 0 {
		return nil
	}
	var meant string
	word := arguments[0]
	switch similar := root.SuggestionsFor(word); {
	case slurmJobID.MatchString(word) && strings.ContainsAny(word, "_+"):
		meant = "--job " + word
	case slurmJobID.MatchString(word):
		meant = fmt.Sprintf("--job %s or --pid %[1]s", word)
	case strings.Contains(word, "/"):
		meant = "shmtop run -- " + strings.Join(arguments, " ")
	case word == "record":
		meant = "shmtop serve --record DIR"
	case word == "version":
		meant = "shmtop --version"
	case len(similar) == 1:
		meant = "shmtop " + similar[0]
	default:
		return fmt.Errorf("unknown command %q (see shmtop --help)", word)
	}
	return fmt.Errorf("unknown command %q; did you mean %s?", word, meant)
}

// explainArguments makes each subcommand answer the wrong number of arguments with its usage. Cobra would call an extra
// argument an unknown command.
func explainArguments(root *cobra.Command) {
	for _, command := range root.Commands() {
		check := command.Args
		if check == nil {
			continue
		}
		command.Args = func(command *cobra.Command, arguments []string) error {
			switch {
			case check(command, arguments) == nil:
				return nil
			case len(arguments) == 1 && slurmJobID.MatchString(arguments[0]) && command.Flag("job") != nil:
				return fmt.Errorf("%s takes no argument; did you mean --job %s?", command.Name(), arguments[0])
			}
			return fmt.Errorf("wrong number of arguments; usage: %s", command.UseLine())
		}
	}
}
