package hostlist

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/textfile"
)

const maxLineLength = 1 << 20

// ReadFile reads a hostfile, in which # starts a comment. Each line has one of these forms:
//   - hosts as Parse takes them, as for Hydra ("node:4") and PBS (one line for each slot)
//   - a host and its settings, as for Open MPI ("node slots=4")
//   - the columns of Grid Engine's PE_HOSTFILE
func ReadFile(path string) ([]Host, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return parseFile(path, text)
}

// parseFile parses the text of a hostfile. The path is only for error messages.
func parseFile(path, text string) ([]Host, error) {
	hosts := collection{index: map[string]int{}}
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
	// gridEngineLine matches a host, its slots, its queue, and the cores that the scheduler has set aside there.
	gridEngineLine = regexp.MustCompile(`^([^\s,;]+\s+\d+)\s+(?:\S+@\S+(?:\s+\d[\d,:-]*)?|\S+\s+(?:UNDEFINED|<NULL>))$`)
)

func (c *collection) addLine(line string) error {
	if len(line) > maxLineLength {
		return fmt.Errorf("the line is longer than %d characters, which is the limit", maxLineLength)
	}
	line, _, _ = strings.Cut(line, "#")
	line = strings.TrimSpace(line)
	if strings.ContainsAny(line, " \t") {
		line = gridEngineLine.ReplaceAllString(line, "$1")
	}
	if strings.ContainsAny(line, "=:") {
		line = spacedSign.ReplaceAllString(line, "$1$2")
	}
	items := splitItems(line)
	// Count the hosts as if the line had no spaces. If a space separated hosts, a mistyped setting would become a host.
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

// entry is one host pattern of a line, with its settings.
type entry struct {
	pattern         string
	slots, maxSlots int
}

// allowedSlots returns the entry's slots. They default to max_slots, and cannot exceed it.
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
	case "binding":
		return errors.New("a hostfile cannot set the binding of ranks: use --bind")
	case "ifhn":
		return errors.New("a hostfile cannot choose the interface: use --interface")
	case "port":
		return errors.New("a hostfile cannot set the port of ssh: set it in ~/.ssh/config")
	default:
		return fmt.Errorf("unknown setting %.60q: there are slots, max_slots and user", setting)
	}
	return err
}
