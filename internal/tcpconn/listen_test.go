package tcpconn

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/ports"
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

func TestListenStaysOnLoopbackAndInItsRange(t *testing.T) {
	listener, port, addresses, err := Listen(ListenConfig{LoopbackOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if got, want := listener.Addr().String(), fmt.Sprint("127.0.0.1:", port); got != want || fmt.Sprint(addresses) != "[127.0.0.1]" {
		t.Errorf("listens on %s and offers %v; want only %s", got, addresses, want)
	}
	taken := ports.Range{First: port, Last: port}
	for want, config := range map[string]ListenConfig{
		"no port in the range": {LoopbackOnly: true, Ports: taken, LocalSize: 1},
		"this node needs 2":    {LoopbackOnly: true, Ports: taken, LocalSize: 2},
	} {
		if _, _, _, err := Listen(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	other, _, _, err := Listen(ListenConfig{LoopbackOnly: true, Preferred: taken})
	if err != nil {
		t.Fatalf("a preferred port that is taken must not matter: %v", err)
	}
	_ = other.Close()
}
