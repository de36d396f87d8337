package tcplink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// dupSocket returns a copy of a socket's descriptor. Once the original is closed, Go's network poller no longer watches the socket.
// The poller would wake a thread for every packet, although a rank that polls is about to read the packet anyway.
func dupSocket(conn io.Closer) (int, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return -1, fmt.Errorf("a %T has no descriptor", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return -1, err
	}
	return dupRaw(raw)
}

func dupRaw(raw syscall.RawConn) (fd int, err error) {
	fd = -1
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}

// errFiltered is a refusal by ICMP. A host refuses a closed TCP port with a reset, so an ICMP refusal comes from a firewall.
var errFiltered = errors.New("a firewall rejects the call")

// connect opens a TCP connection. The kernel reports both a reset and an ICMP refusal as ECONNREFUSED, but only a reset
// says something about the peer. So connect reads the socket's error queue, and returns errFiltered for an ICMP refusal.
func connect(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	level, option := unix.IPPROTO_IPV6, unix.IPV6_RECVERR
	if address.Addr().Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_RECVERR
	}
	// Go's dialer closes a socket that has failed, so the error queue is read through a copy of the descriptor.
	socket := -1
	closeCopy := func() {
		if socket >= 0 {
			_ = unix.Close(socket)
		}
	}
	defer closeCopy()
	dialer := net.Dialer{
		KeepAlive: -1, // the links have their own heartbeat, which also works through a proxy
		Control: func(_, _ string, raw syscall.RawConn) error {
			closeCopy()             // Go's dialer may try more than one socket
			socket, _ = dupRaw(raw) // without a spare descriptor, every refusal counts as a reset
			_ = unix.SetsockoptInt(socket, level, option, 1)
			return raw.Control(func(fd uintptr) { replaceBBR(int(fd)) })
		},
	}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, address)
	if err == nil {
		_ = unix.SetsockoptInt(socket, level, option, 0) // otherwise a transient ICMP error would break the connection
		return conn, nil
	}
	_, _, queueErr := unix.Recvfrom(socket, make([]byte, 1), unix.MSG_ERRQUEUE)
	if errors.Is(err, unix.ECONNREFUSED) && queueErr == nil {
		return nil, fmt.Errorf("%v: %w", address, errFiltered)
	}
	return nil, err
}
