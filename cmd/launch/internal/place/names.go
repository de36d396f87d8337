package place

import (
	"maps"
	"net"
	"net/netip"
	"os"
	"os/user"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/slurm"
)

// machine is what is known about this machine without DNS queries, which could take seconds for each host.
type machine struct {
	names     []string // as canonical returns them
	addresses []netip.Addr
	hostsFile string // the text of /etc/hosts
}

func thisMachine() machine {
	hostname, _ := os.Hostname()
	hostsFile, _ := os.ReadFile("/etc/hosts")
	subnets, _ := net.InterfaceAddrs() // if any of these fails, this machine is still reached through ssh
	m := machine{names: []string{"localhost", canonical(hostname), canonical(slurm.NodeName())}, hostsFile: string(hostsFile)}
	for _, subnet := range subnets {
		if prefix, err := netip.ParsePrefix(subnet.String()); err == nil {
			m.addresses = append(m.addresses, prefix.Addr())
		}
	}
	return m
}

// canonical returns the canonical spelling of a host name or an IP address.
func canonical(name string) string {
	if address, err := netip.ParseAddr(name); err == nil {
		return address.Unmap().String()
	}
	return strings.TrimSuffix(strings.ToLower(name), ".")
}

// shortName returns a name without its domain. It returns an IP address unchanged.
func shortName(name string) string {
	if _, err := netip.ParseAddr(name); err == nil {
		return name
	}
	short, _, _ := strings.Cut(name, ".")
	return short
}

// withoutOwnUser removes "user@" from a host if it names the user who runs launch.
func withoutOwnUser(host string) string {
	at := strings.LastIndexByte(host, '@')
	if at < 0 {
		return host
	}
	current, err := user.Current()
	if err != nil || current.Username != host[:at] {
		return host
	}
	return host[at+1:]
}

// findIn returns the set of a job's hosts that are names of this machine.
func (m machine) findIn(hosts []string) map[string]bool {
	own, others := m.aliases()
	// If this machine's name has no domain, a host with the same name and a domain matches too. If the name appears
	// with two different domains, it is ambiguous, and neither matches.
	qualified := map[string][]string{}
	for _, host := range slices.AppendSeq(slices.Clone(hosts), maps.Keys(own)) {
		name := canonical(withoutOwnUser(host))
		if short := shortName(name); short != name && !others[name] && !slices.Contains(qualified[short], name) {
			qualified[short] = append(qualified[short], name)
		}
	}
	for _, name := range m.names {
		if len(qualified[name]) == 1 {
			own[qualified[name][0]] = true
		}
	}
	found := map[string]bool{}
	for _, host := range hosts {
		if own[canonical(withoutOwnUser(host))] {
			found[host] = true
		}
	}
	return found
}

// aliases returns this machine's names and addresses, and those that /etc/hosts gives to other machines.
func (m machine) aliases() (own, others map[string]bool) {
	own, others = map[string]bool{}, map[string]bool{}
	for _, name := range m.names {
		own[name], own[shortName(name)] = true, true
	}
	for _, address := range m.addresses {
		own[address.String()] = true
	}
	for line := range strings.Lines(m.hostsFile) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		for i, word := range words {
			words[i] = canonical(word)
		}
		address, _ := netip.ParseAddr(words[0]) // on error this is the zero address, which matches no interface
		isOwn := slices.Contains(m.addresses, address) || slices.ContainsFunc(words[1:], func(name string) bool {
			return slices.Contains(m.names, name) // its address may be on no interface, like Debian's 127.0.1.1
		})
		for _, word := range words {
			if isOwn {
				own[word] = true
			} else {
				others[word] = true
			}
		}
	}
	return own, others
}
