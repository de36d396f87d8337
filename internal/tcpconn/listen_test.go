package tcpconn

import (
	"fmt"
	"net/netip"
	"testing"
)

func device(name string, addresses ...string) netInterface {
	d := netInterface{name: name}
	for _, address := range addresses {
		d.addresses = append(d.addresses, netip.MustParseAddr(address))
	}
	return d
}

func TestChooseAddresses(t *testing.T) {
	lo, docker := device("lo", "127.0.0.1"), device("docker0", "172.17.0.1")
	host := []netInterface{lo, docker, device("eth0", "fe80::1", "2001:db8::5", "192.0.2.5"), device("ib0", "198.51.100.5")}
	for _, c := range []struct {
		interfaces   []netInterface
		wanted, want string
	}{
		{host, "", "[192.0.2.5 198.51.100.5 2001:db8::5]"},
		{host, "ib0", "[198.51.100.5]"},
		{host, "192.0.2.0/24", "[192.0.2.5]"},
		{host, "docker0", "[172.17.0.1]"},
		{[]netInterface{lo, device("br0", "192.0.2.7")}, "", "[192.0.2.7]"},
		{[]netInterface{lo, docker}, "", "[127.0.0.1 172.17.0.1]"},
	} {
		if got, err := chooseAddresses(c.interfaces, c.wanted); fmt.Sprint(got) != c.want || err != nil {
			t.Errorf("%q of %v: got %v, %v; want %s", c.wanted, c.interfaces, got, err, c.want)
		}
	}
}
