package hostlist

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/textfile"
)

const maxLineLength = 1 << 20

// ReadFile reads a hostfile. A line has hosts as Parse takes them, which is the form of Hydra ("node:4") and of PBS
// (a line for each slot), or a host and its settings, as for Open MPI ("node slots=4"). A # starts a comment.
func ReadFile(path string) ([]Host, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return read(path, file)
}

func read(path string, file io.Reader) ([]Host, error) {
	text, err := textfile.Decode(path, file)
	if err != nil {
		return nil, err
	}
	var hosts collection
	number := 0
	for line := range strings.Lines(text) {
		number++
		if err := hosts.addLine(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number, err)
		}
	}
	if len(hosts.list) == 0 {
		return nil, fmt.Errorf("%s names no host", path)
	}
	return hosts.list, nil
}

var (
	// spacedSign matches the spaces in "slots = 4" and "node : 4", but not those before the address "::1".
	spacedSign = regexp.MustCompile(`[\s\pZ]*(=)[\s\pZ]*|[\s\pZ]*(:)[\s\pZ]+`)
	// binding is Hydra's setting, whose value may have commas.
	binding = regexp.MustCompile(`(?i)\sbinding=\S*`)
)

func (c *collection) addLine(line string) error {
	if len(line) > maxLineLength {
		return fmt.Errorf("the line is longer than %d characters, which is the limit", maxLineLength)
	}
	line, _, _ = strings.Cut(line, "#")
	if line = strings.TrimSpace(line); strings.ContainsAny(line, "=:") {
		line = binding.ReplaceAllString(spacedSign.ReplaceAllString(line, "$1$2"), "")
	}
	items := splitItems(line)
	// A space is no separator of hosts here, or a mistyped setting would become one.
	listed := len(splitItems(strings.Join(strings.Fields(line), "")))
	var entries []entry
	for _, item := range items {
		var err error
		switch isSetting := strings.Contains(item, "=") || strings.Trim(item, "0123456789") == ""; {
		case isSetting && entries == nil:
			err = fmt.Errorf("%.60q needs a host before it", item)
		case isSetting:
			err = entries[len(entries)-1].set(item)
		case len(entries) == listed:
			err = fmt.Errorf("unexpected %.60q: write a host as NAME, NAME:4 or NAME slots=4", item)
		default:
			var next entry
			next.pattern, next.slots, err = cutSlots(item)
			entries = append(entries, next)
		}
		if err != nil {
			return err
		}
	}
	for _, e := range entries {
		if err := c.addAll(e.pattern, e.allowedSlots(), e.maxSlots); err != nil {
			return err
		}
	}
	return nil
}

// entry is the hosts of one pattern, with their settings.
type entry struct {
	pattern         string
	slots, maxSlots int
}

func (e *entry) allowedSlots() int {
	if e.maxSlots != 0 && (e.slots == 0 || e.slots > e.maxSlots) {
		return e.maxSlots
	}
	return e.slots
}

// set applies "key=value", or a bare number of slots.
func (e *entry) set(setting string) (err error) {
	key, value, hasKey := strings.Cut(setting, "=")
	if !hasKey {
		key, value = "slots", setting
	}
	switch strings.ReplaceAll(strings.ToLower(key), "-", "_") {
	case "slots", "slot", "cpu", "cpus", "count", "np", "ncpus", "ppn":
		if e.slots != 0 {
			return fmt.Errorf("%.60q gives the number of slots a second time", setting)
		}
		e.slots, err = parseSlots(value)
	case "max_slots", "slots_max", "max_cpu", "max_count":
		e.maxSlots, err = parseSlots(value)
	case "user", "username", "user_name":
		if strings.Contains(e.pattern, "@") {
			return fmt.Errorf("%.60q gives the user a second time", setting)
		}
		e.pattern = value + "@" + e.pattern
	case "ifhn": // the name of an interface: the ranks find the one that works
	case "port":
		return errors.New("a hostfile cannot set the port of ssh: set it in ~/.ssh/config")
	default:
		return fmt.Errorf("unknown setting %.60q: there are slots, max_slots and user", setting)
	}
	return err
}
