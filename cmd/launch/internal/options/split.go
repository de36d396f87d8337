package options

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Split splits a command line at each ":" that follows a program, and translates the flags of each part into launch's
// own. After "--", all words belong to one program, including colons.
func Split(flags *pflag.FlagSet, args []string) (parts [][]string, err error) {
	for {
		var part []string
		for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "--" {
			words, used, err := translateFlag(flags, args)
			if err != nil {
				return nil, err
			}
			part = append(part, words...)
			args = args[used:]
		}
		end := slices.Index(args, ":")
		if end < 0 || args[0] == "--" {
			return append(parts, append(part, args...)), nil
		}
		parts = append(parts, append(part, args[:end]...))
		args = args[end+1:]
	}
}

// translateFlag translates the flag at the start of args into launch's own, and returns how many words of args it used.
func translateFlag(flags *pflag.FlagSet, args []string) (words []string, used int, err error) {
	name, attached, isAttached := strings.Cut(strings.TrimLeft(args[0], "-"), "=")
	flag := findFlag(flags, name)
	switch {
	case flag == nil && len(name) > 1 && args[0][1] != '-' && flags.ShorthandLookup(name[:1]) != nil && name[0] != 'h' && name[0] != 'v':
		return args[:1], 1, nil // as in -n4
	case flag == nil:
		return nil, 0, fmt.Errorf("unknown flag %s", args[0])
	case isAttached && flag.arity(args[:1]) > 1:
		return nil, 0, fmt.Errorf("%s needs %d values", args[0], flag.arity(args[:1]))
	case !isAttached && flag.arity(args) >= len(args):
		return nil, 0, fmt.Errorf("%s lacks a value", args[0])
	}
	values, used := []string{attached}, 1
	if !isAttached {
		used += flag.arity(args)
		values = args[1:used]
	}
	words, err = flag.translate(values)
	if err != nil {
		return nil, 0, fmt.Errorf("cannot take %q: %w", strings.Join(args[:used], " "), err)
	}
	return words, used, nil
}

// findFlag returns the translation of a flag of launch or of another launcher, or nil if the name is unknown.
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
		return &foreignFlag{arity: none, translate: as("--" + own.Name)}
	}
	return &foreignFlag{arity: one, translate: as("--" + own.Name)}
}
