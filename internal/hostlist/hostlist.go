// Package hostlist reads the lists of hosts that people, batch systems and other launchers write.
package hostlist

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The limits of a list.
const (
	MaxHosts = 100_000 // distinct hosts
	MaxSlots = 1 << 22 // on all hosts together

	maxNameLength = 320 // a user and a domain name
)

// Host is a machine to run ranks on.
type Host struct {
	// Name is a host name or an address, after "user@" if a user was given. It is safe as an argument of ssh.
	Name string
	// Slots is the number of ranks that the host takes, or 0 if the list does not say.
	Slots int
	// MaxSlots is the most ranks that the host takes when the job is oversubscribed, or 0 for no limit.
	MaxSlots int
}

// Add merges another entry for the same host into h. An entry without a count has one slot.
func (h *Host) Add(other Host) {
	mine, theirs := max(h.Slots, 1), max(other.Slots, 1)
	if h.MaxSlots != 0 || other.MaxSlots != 0 {
		h.MaxSlots = max(h.MaxSlots, mine) + max(other.MaxSlots, theirs)
	}
	h.Slots = mine + theirs
}

// Parse reads a list such as "login,node[01-04,07]:8". A host that appears again keeps its first position, and its
// slots add up. An entry without a count adds one slot.
func Parse(list string) ([]Host, error) {
	hosts := collection{index: map[string]int{}}
	for _, item := range splitItems(list) {
		pattern, slots, err := cutSlots(item)
		if err == nil {
			err = hosts.addAll(pattern, slots, 0)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(hosts.list) == 0 {
		return nil, errors.New("the list names no host")
	}
	return hosts.list, nil
}

// ParseCounts reads Slurm's form of a number for each node: "2(x3),1" is 2, 2, 2, 1.
func ParseCounts(text string) ([]int, error) {
	var counts []int
	for item := range strings.SplitSeq(text, ",") {
		number, times, repeated := strings.Cut(strings.TrimSpace(item), "(x")
		if !repeated {
			times = "1)"
		}
		times, closed := strings.CutSuffix(times, ")")
		count, countErr := strconv.Atoi(number)
		nodes, nodesErr := strconv.Atoi(times)
		switch {
		case !closed || countErr != nil || nodesErr != nil || count < 0 || nodes < 1:
			return nil, fmt.Errorf("%.60q is not a count such as 4 or 4(x2)", item)
		case count > MaxSlots:
			return nil, errTooManySlots
		case nodes > MaxHosts-len(counts):
			return nil, errTooManyHosts
		}
		counts = append(counts, slices.Repeat([]int{count}, nodes)...)
	}
	return counts, nil
}

var (
	errTooManyHosts = fmt.Errorf("there are more than %d hosts, which is the limit", MaxHosts)
	errTooManySlots = fmt.Errorf("there are more than %d slots, which is the limit", MaxSlots)
)

// splitItems cuts at commas, semicolons and spaces, except within brackets.
func splitItems(list string) []string {
	var items []string
	start, inRange := 0, false
	for i, r := range list + "," {
		switch {
		case r == '[' || r == ']':
			inRange = r == '['
		case i == len(list) || !inRange && (r == ',' || r == ';' || unicode.IsSpace(r)):
			if i > start {
				items = append(items, list[start:i])
			}
			start = i + len(string(r))
		}
	}
	return items
}

// cutSlots splits "name:4", or Slurm's "name*4", into the name and the count. It does not split at the colons of an
// IPv6 address.
func cutSlots(item string) (pattern string, slots int, err error) {
	at := strings.LastIndexAny(item, ":*")
	if _, host := cutUser(item); at < 0 || isIPv6(host) {
		return item, 0, nil
	}
	slots, err = parseSlots(item[at+1:])
	if err != nil {
		return "", 0, fmt.Errorf("%.60q: %w", item, err)
	}
	return item[:at], slots, nil
}

func parseSlots(text string) (int, error) {
	slots, err := strconv.Atoi(text)
	switch {
	case slots > MaxSlots:
		return 0, errTooManySlots
	case err != nil || slots < 1:
		return 0, fmt.Errorf("the number of slots is %.60q, and must be a whole number from 1", text)
	}
	return slots, nil
}

// cutUser splits "user@host" into "user@" and "host". The user is empty if there is no "@".
func cutUser(name string) (user, host string) {
	at := strings.LastIndexByte(name, '@') + 1
	return name[:at], name[at:]
}

func unbracket(host string) string {
	if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
		return host[1 : len(host)-1]
	}
	return host
}

func isIPv6(host string) bool {
	if !strings.Contains(host, ":") {
		return false
	}
	address, err := netip.ParseAddr(unbracket(host))
	return err == nil && (address.Zone() == "" || isWord(address.Zone()))
}

// isWord reports whether text means nothing special to ssh, a shell or a terminal.
func isWord(text string) bool { return word.MatchString(text) }

var word = regexp.MustCompile(`^\w[\w.-]*$`)

// collection is a list of hosts in which repeated entries are merged.
type collection struct {
	list  []Host
	index map[string]int // positions in list, by user and lower-case name
	slots int            // the total of all hosts
}

// addAll adds the hosts that a pattern stands for.
func (c *collection) addAll(pattern string, slots, maxSlots int) error {
	if len(pattern) > maxLineLength {
		return fmt.Errorf("%.60q... is longer than %d characters, which is the limit", pattern, maxLineLength)
	}
	user, host := cutUser(pattern)
	for login := range strings.SplitSeq(strings.TrimSuffix(user, "@"), "@") {
		if user != "" && !isWord(login) {
			return fmt.Errorf("%.60q does not start with a user name", pattern)
		}
	}
	if isIPv6(host) {
		return c.add(user, unbracket(host), slots, maxSlots)
	}
	return expand(host, func(name string) error {
		if !isWord(name) {
			return fmt.Errorf("%.60q is not a host name: one has letters, digits, '.', '_' and '-', and starts with a letter or digit", pattern)
		}
		return c.add(user, name, slots, maxSlots)
	})
}

func (c *collection) add(user, host string, slots, maxSlots int) error {
	if len(user)+len(host) > maxNameLength {
		return nameTooLong(user + host)
	}
	c.slots += max(slots, 1)
	if c.slots > MaxSlots {
		return errTooManySlots
	}
	key := user + strings.ToLower(host)
	added := Host{user + host, slots, maxSlots}
	if i, seen := c.index[key]; seen {
		c.list[i].Add(added)
		return nil
	}
	if len(c.list) == MaxHosts {
		return errTooManyHosts
	}
	c.index[key] = len(c.list)
	c.list = append(c.list, added)
	return nil
}

func nameTooLong(name string) error {
	return fmt.Errorf("the name %.60q... is longer than %d characters, which is the limit", name, maxNameLength)
}
