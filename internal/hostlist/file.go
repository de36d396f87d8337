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
// (a line for each slot), or a host and its settings, as for Open MPI ("node slots=4"), or the columns of
// Grid Engine's PE_HOSTFILE. A # starts a comment.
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
