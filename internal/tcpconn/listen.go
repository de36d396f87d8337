package tcpconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/ports"
)

// ListenConfig says where a rank listens.
type ListenConfig struct {
	Interface    string      // the name of an interface, or a subnet such as 10.1.0.0/16; empty for all interfaces
	LoopbackOnly bool        // loopback reaches every rank of the job; a named Interface overrides this
	Ports        ports.Range // the ports that the user allows; zero for any port
	Preferred    ports.Range // the ports to try first if Ports is zero
	// LocalRank is the rank's index among the LocalSize ranks of its node. The search for a free port starts
	// that far into Ports, so that the ranks of a node seldom try the same port.
	LocalRank, LocalSize int
}

// Listen opens a TCP port. It also returns the addresses at which other nodes may reach the port, the likeliest first.
func Listen(config ListenConfig) (listener net.Listener, port uint16, addresses []netip.Addr, err error) {
	anyPort := config.Ports == ports.Range{}
	if !anyPort && config.Ports.Len() < config.LocalSize {
		return nil, 0, nil, fmt.Errorf("the port range %v has %d ports, and this node needs %d: one for each rank",
			config.Ports, config.Ports.Len(), config.LocalSize)
	}
	addresses = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	if !config.LoopbackOnly || config.Interface != "" {
		interfaces, err := upInterfaces()
		if err == nil {
			addresses, err = chooseAddresses(interfaces, config.Interface)
		}
		if err != nil {
			return nil, 0, nil, err
		}
	}
	host := "" // every address
	if config.LoopbackOnly || config.Interface != "" {
		addresses = addresses[:1]
		host = addresses[0].String()
	}
	if anyPort {
		if listener, port, err := listenInRange(host, config.Preferred, 0); err == nil {
			return listener, port, addresses, nil
		}
	}
	listener, port, err = listenInRange(host, config.Ports, config.LocalRank)
	return listener, port, addresses, err
}

// netInterface is a network interface that is up.
type netInterface struct {
	name      string
	addresses []netip.Addr
}

// upInterfaces asks the kernel for this node's interfaces. It makes no DNS lookup.
func upInterfaces() ([]netInterface, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing the network interfaces: %w", err)
	}
	var up []netInterface
	for _, device := range all {
		addresses, err := device.Addrs()
		if err != nil || device.Flags&net.FlagUp == 0 {
			continue
		}
		entry := netInterface{name: device.Name}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				entry.addresses = append(entry.addresses, prefix.Addr())
			}
		}
		up = append(up, entry)
	}
	return up, nil
}

// maxAddresses bounds the addresses of a node, because every rank of the job receives them.
const maxAddresses = 8

// chooseAddresses returns the addresses at which other nodes may reach this one, IPv4 before IPv6.
// Wanted is ListenConfig.Interface. Loopback and container bridges are chosen only if nothing else is up.
func chooseAddresses(interfaces []netInterface, wanted string) ([]netip.Addr, error) {
	// A container bridge has the same address on every host, and leads only to that host's containers.
	containerBridge := regexp.MustCompile(`^(docker|virbr|br-|cni|podman|lx[cd]br|incusbr|flannel|kube-)`)
	subnet, _ := netip.ParsePrefix(wanted)
	var good, lastResort []netip.Addr
	var names []string
	for _, device := range interfaces {
		names = append(names, device.name)
		for _, address := range device.addresses {
			switch {
			case address.IsLinkLocalUnicast() && address.Is6(): // unusable without a zone, which differs from host to host
			case wanted != "":
				if device.name == wanted || subnet.Contains(address) {
					good = append(good, address)
				}
			case address.IsLoopback() || containerBridge.MatchString(device.name):
				lastResort = append(lastResort, address)
			default:
				good = append(good, address)
			}
		}
	}
	if good == nil {
		good = lastResort
	}
	if good == nil {
		return nil, fmt.Errorf("no network interface that is up has an address that fits %q; there are %q", wanted, names)
	}
	slices.SortStableFunc(good, func(a, b netip.Addr) int { return cmp.Compare(a.BitLen(), b.BitLen()) })
	return good[:min(len(good), maxAddresses)], nil
}

// listenInRange listens on the first free port of a range, starting the search at an offset into the range.
func listenInRange(host string, allowed ports.Range, offset int) (net.Listener, uint16, error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	for i := range allowed.Len() {
		port := int(allowed.First) + (offset+i)%allowed.Len()
		listener, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, fmt.Sprint(port)))
		if err == nil {
			bound, err := netip.ParseAddrPort(listener.Addr().String())
			return listener, bound.Port(), err
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			return nil, 0, err
		}
	}
	return nil, 0, fmt.Errorf("no port in the range %v is free: each rank on a machine needs one", allowed)
}
