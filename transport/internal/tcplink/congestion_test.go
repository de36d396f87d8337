package tcplink

import (
	"io"
	"testing"

	"golang.org/x/sys/unix"
)

func congestionControlOf(t *testing.T, fd int) string {
	t.Helper()
	name, err := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
	check(t, err)
	return name
}

// socketWith returns a socket that has an algorithm, and skips the test if the system does not allow that one.
func socketWith(t *testing.T, algorithm string) int {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	if algorithm != "" && unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, algorithm) != nil {
		t.Skipf("this system does not allow %s", algorithm)
	}
	return fd
}

func TestOnlyBBRIsReplaced(t *testing.T) {
	for before, after := range map[string]string{"bbr": "reno", "reno": "reno", "cubic": "cubic"} {
		t.Run(before, func(t *testing.T) {
			fd := socketWith(t, before)
			replaced := replaceBBR(fd)
			if got := congestionControlOf(t, fd); got != after || (replaced == before) != (before != after) {
				t.Errorf("the socket has %s, in place of %q", got, replaced)
			}
		})
	}
}

func TestAConnectionStartsWithoutBBRAndGetsItOnlyForAFarPeer(t *testing.T) {
	const bbr = "bbr"
	if congestionControlOf(t, socketWith(t, "")) != bbr {
		t.Skip("this system's default is not BBR")
	}
	port := openRanks(t, 1)[0].listener
	dialed, err := connect(t.Context(), port.address)
	check(t, err)
	defer dialed.Close()
	accepted, _, err := unix.Accept4(port.socket, unix.SOCK_CLOEXEC)
	check(t, err)
	defer unix.Close(accepted)
	for end, fd := range map[string]int{"dialer": descriptorOf(t, dialed), "acceptor": accepted} {
		first := congestionControlOf(t, fd)
		restoreBBRIfFar(fd, port.replacedCongestion, 1000*maxClusterRTT)
		near := congestionControlOf(t, fd)
		restoreBBRIfFar(fd, port.replacedCongestion, 0)
		if far := congestionControlOf(t, fd); first != "reno" || near != "reno" || far != bbr {
			t.Errorf("the %s starts with %s, and has %s for a near peer and %s for a far one", end, first, near, far)
		}
	}
}

func descriptorOf(t *testing.T, conn io.Closer) int {
	fd, err := dupSocket(conn)
	check(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return fd
}
