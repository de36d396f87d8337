package tcplink

import (
	"testing"
	"time"
)

func TestOnlyBBRWithinAClusterIsReplaced(t *testing.T) {
	for _, c := range []struct {
		current string
		rtt     time.Duration
		want    string
	}{
		{"bbr", 50 * time.Microsecond, "reno"},
		{"bbr", 20 * time.Millisecond, "bbr"},
		{"cubic", 50 * time.Microsecond, "cubic"},
		{"dctcp", 50 * time.Microsecond, "dctcp"},
	} {
		if got := chooseCongestionControl(c.current, c.rtt); got != c.want {
			t.Errorf("%s at %v gives %s, want %s", c.current, c.rtt, got, c.want)
		}
	}
}
