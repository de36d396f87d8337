package place

import (
	"maps"
	"net/netip"
	"os/user"
	"slices"
	"strings"
	"testing"
)

func TestThisMachineIsKnownByAllItsNames(t *testing.T) {
	me, err := user.Current()
	if err != nil {
		t.Fatal(err)
	}
	const hostsFile = "127.0.0.1 localhost\n127.0.1.1 n1 first # old\n10.0.0.1\tN1-ib storage\n10.0.0.2 n2 n1.other.test\n# 10.0.0.1 gone\n"
	for _, c := range []struct{ hostname, hostsFile, hosts, want string }{
		{"n1", "", "n1 N1. n10 n2 10.0.0.1 10.0.0.2 fd00:0::1", "10.0.0.1 N1. fd00:0::1 n1"},
		{"n1", "", "n1.site.test n2.site.test", "n1.site.test"},
		{"n1", "", "n1.a.test n1.b.test", ""},
		{"n1", "10.0.0.1 n1.a.test", "n1.b.test", ""},
		{"n1.a.test", "", "n1 n1.a.test n1.b.test", "n1 n1.a.test"},
		{"n1", hostsFile, "first n1-IB storage old gone n2 n1.other.test 127.0.1.1", "127.0.1.1 first n1-IB storage"},
		{"n1", "", me.Username + "@n1 somebody-else@n1", me.Username + "@n1"},
	} {
		m := machine{
			names: []string{"localhost", c.hostname}, hostsFile: c.hostsFile,
			addresses: []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")},
		}
		if got := strings.Join(slices.Sorted(maps.Keys(m.findIn(strings.Fields(c.hosts)))), " "); got != c.want {
			t.Errorf("%s finds itself among %s as %q, want %q", c.hostname, c.hosts, got, c.want)
		}
	}
}
