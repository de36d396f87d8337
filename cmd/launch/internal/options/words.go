package options

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Split cuts a command line at each ":" that follows a program, and puts the flags of each part into launch's spelling.
// After "--" all words are one program's, colons too.
func Split(flags *pflag.FlagSet, args []string) (parts [][]string, err error) {
	for {
		var part []string
		for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "--" {
			words, used, err := respell(flags, args)
			if err != nil {
				return nil, err
			}
			part, args = append(part, words...), args[used:]
		}
		end := slices.Index(args, ":")
		if end < 0 || args[0] == "--" {
			return append(parts, append(part, args...)), nil
		}
		parts, args = append(parts, append(part, args[:end]...)), args[end+1:]
	}
}

// respell returns launch's words for the flag with which args begins, and how many of args they stand for.
func respell(flags *pflag.FlagSet, args []string) (words []string, used int, err error) {
	name, attached, isAttached := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
	flag := findFlag(flags, name)
	switch {
	case flag == nil && len(name) > 1 && args[0][1] != '-' && flags.ShorthandLookup(name[:1]) != nil && name[0] != 'h' && name[0] != 'v':
		return args[:1], 1, nil // as in -n4
	case flag == nil:
		return nil, 0, fmt.Errorf("unknown flag %s", args[0])
	case isAttached:
		if flag.values > 1 && !isSetting(name) {
			return nil, 0, fmt.Errorf("%s needs %d values", args[0], flag.values)
		}
		words, err = flag.translate([]string{attached})
		if flag.values == 0 && err == nil && len(words) == 2 { // a switch takes its value only in this form
			words = []string{words[0] + "=" + attached}
		}
		return words, 1, wrapRefusal(args[:1], err)
	}
	used = 1 + flag.values
	if isSetting(name) && takesOneWord(args) {
		used = 2
	}
	if used > len(args) {
		return nil, 0, fmt.Errorf("%s lacks a value", args[0])
	}
	words, err = flag.translate(args[1:used])
	return words, used, wrapRefusal(args[:used], err)
}

// findFlag returns how to take a flag of launch, or of another launcher, or nil.
func findFlag(flags *pflag.FlagSet, name string) *foreignFlag {
	for i, flag := range foreignFlags {
		if slices.Contains(strings.Fields(flag.names), name) {
			return &foreignFlags[i]
		}
	}
	own := flags.Lookup(name)
	if len(name) == 1 {
		own = flags.ShorthandLookup(name)
	}
	switch {
	case own == nil:
		return nil
	case own.NoOptDefVal != "":
		return &foreignFlag{translate: as("--" + own.Name)}
	}
	return &foreignFlag{values: 1, translate: as("--" + own.Name)}
}

func isSetting(name string) bool { return name == "env" || name == "genv" }

// takesOneWord tells launch's --env NAME[=VALUE] from Hydra's -env NAME VALUE.
func takesOneWord(args []string) bool {
	isFlag := func(word string) bool {
		return strings.HasPrefix(word, "-") && strings.Trim(word, "-.0123456789") != ""
	}
	return args[0] == "--env" || len(args) < 3 || strings.Contains(args[1], "=") || isFlag(args[2])
}

func wrapRefusal(words []string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot take %q: %w", strings.Join(words, " "), err)
}
