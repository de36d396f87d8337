package tcplink

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxClusterRTT is the round-trip time below which a peer counts as being in the same cluster.
const maxClusterRTT = time.Millisecond

// chooseCongestionControl returns the algorithm for a connection that has started with the system's default.
//
// BBR paces a connection at the rate that it has recently seen. Ranks send in bursts, so that rate is too low, and pacing
// slows large messages by up to half. Reno does not pace, every kernel allows it, and at such round-trip times CUBIC would
// behave like it. Any other default is kept, since a cluster's switches may be set up for it, as for DCTCP.
func chooseCongestionControl(current string, rtt time.Duration) string {
	if strings.HasPrefix(current, "bbr") && rtt < maxClusterRTT {
		return "reno"
	}
	return current
}

// tuneCongestionControl applies chooseCongestionControl to a connected socket. If that fails, the socket works all the same.
func tuneCongestionControl(fd int) {
	current, err := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	if err != nil {
		return
	}
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return
	}
	if chosen := chooseCongestionControl(current, time.Duration(info.Min_rtt)*time.Microsecond); chosen != current {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, chosen)
	}
}
