package tcplink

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

// Interface is a network interface that is up.
type Interface struct {
	Name      string
	Addresses []netip.Addr
}

// Interfaces returns this node's. It asks the kernel, and looks up no name.
func Interfaces() ([]Interface, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing the network interfaces: %w", err)
	}
	var up []Interface
	for _, device := range all {
		addresses, err := device.Addrs()
		if err != nil || device.Flags&net.FlagUp == 0 {
			continue
		}
		entry := Interface{Name: device.Name}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				entry.Addresses = append(entry.Addresses, prefix.Addr())
			}
		}
		up = append(up, entry)
	}
	return up, nil
}

// maxAddresses bounds what every rank must be told about a node.
const maxAddresses = 8

// Addresses returns where other nodes may reach this one, the likeliest first. Wanted, if not empty,
// is the name of an interface or a subnet such as 10.1.0.0/16.
func Addresses(interfaces []Interface, wanted string) ([]netip.Addr, error) {
	// These have the same address on every host, and lead only to its own containers.
	containerBridge := regexp.MustCompile(`^(docker|virbr|br-|cni|podman|lx[cd]br|incusbr|flannel|kube-)`)
	subnet, _ := netip.ParsePrefix(wanted)
	var good, lastResort []netip.Addr
	var names []string
	for _, device := range interfaces {
		names = append(names, device.Name)
		for _, address := range device.Addresses {
			switch {
			case address.IsLinkLocalUnicast() && address.Is6():
			case wanted != "":
				if device.Name == wanted || subnet.Contains(address) {
					good = append(good, address)
				}
			case address.IsLoopback() || containerBridge.MatchString(device.Name):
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

// Listen listens on an address, or on all if it is the zero one.
// The search starts at the nth port of the range, so that a node's ranks seldom try the same.
func Listen(address netip.Addr, allowed ports.Range, nth int) (net.Listener, uint16, error) {
	host := ""
	if address.IsValid() {
		host = address.String()
	}
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	for i := range allowed.Len() {
		port := int(allowed.First) + (nth+i)%allowed.Len()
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
