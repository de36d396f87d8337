package tcplink

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// BBR paces a connection at the rate that it has recently seen. Ranks send in bursts, so that rate is too low, and pacing
// slows large messages by up to half. So within a cluster Reno replaces it. Reno does not pace, every kernel allows it, and at
// such round-trip times CUBIC would behave like it. Any other default is kept, since a cluster's switches may be set up for it,
// as for DCTCP.
//
// A connection that has once had BBR is paced for good, whatever replaces it. So a socket gets Reno before it connects
// or accepts, and returns to BBR if its peer turns out to be far away. If a call here fails, the socket works all the same.

// maxClusterRTT is the round-trip time below which a peer counts as being in the same cluster.
const maxClusterRTT = time.Millisecond

// replaceBBR gives Reno to a socket that has BBR and has yet to connect, and returns the name of the algorithm that it has
// replaced, or "". A listening socket passes Reno on to its connections.
func replaceBBR(fd int) (replaced string) {
	current, err := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	if err != nil || !strings.HasPrefix(current, "bbr") {
		return ""
	}
	_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	return current
}

// restoreBBRIfFar undoes replaceBBR on a connected socket whose round trip takes at least minRTT.
func restoreBBRIfFar(fd int, replaced string, minRTT time.Duration) {
	current, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	if replaced == "" || current != "reno" { // a route can choose an algorithm of its own
		return
	}
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err == nil && time.Duration(info.Min_rtt)*time.Microsecond >= minRTT {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, replaced)
	}
}
