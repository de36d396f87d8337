package tcplink

import (
	"fmt"
	"net/netip"
	"testing"
)

func device(name string, addresses ...string) Interface {
	d := Interface{Name: name}
	for _, address := range addresses {
		d.Addresses = append(d.Addresses, netip.MustParseAddr(address))
	}
	return d
}

func TestAddresses(t *testing.T) {
	lo, docker := device("lo", "127.0.0.1"), device("docker0", "172.17.0.1")
	host := []Interface{lo, docker, device("eth0", "fe80::1", "2001:db8::5", "192.0.2.5"), device("ib0", "198.51.100.5")}
	for _, c := range []struct {
		interfaces   []Interface
		wanted, want string
	}{
		{host, "", "[192.0.2.5 198.51.100.5 2001:db8::5]"},
		{host, "ib0", "[198.51.100.5]"},
		{host, "192.0.2.0/24", "[192.0.2.5]"},
		{host, "docker0", "[172.17.0.1]"},
		{[]Interface{lo, device("br0", "192.0.2.7")}, "", "[192.0.2.7]"},
		{[]Interface{lo, docker}, "", "[127.0.0.1 172.17.0.1]"},
	} {
		if got, err := Addresses(c.interfaces, c.wanted); fmt.Sprint(got) != c.want || err != nil {
			t.Errorf("%q of %v: got %v, %v; want %s", c.wanted, c.interfaces, got, err, c.want)
		}
	}
}
