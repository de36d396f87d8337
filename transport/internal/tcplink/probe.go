package tcplink

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// probe is a connection to a quiet peer's port, made only to see whether the peer sends its banner. A new connection is not
// held up by data that the peer has yet to read, nor by TCP's backoff after an outage, as the link's own connection may be.
// A probe never blocks, so it needs no goroutine. The engine's lock guards it.
type probe struct {
	fd    int
	ticks int // since the probe was started
}

// probeResult is what a probe has shown so far.
type probeResult uint8

const (
	probeConnecting probeResult = iota // the peer's kernel has not answered yet
	probeUnaccepted                    // the peer's kernel has queued the connection, and the peer's process has not accepted it
	probeAnswered                      // the peer has sent its banner
	probeFailed                        // the connection was refused or broke, or something else answered
)

func startProbe(address netip.AddrPort) (*probe, error) {
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
	family := unix.AF_INET6
	if address.Addr().Is4() {
		family, to = unix.AF_INET, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Connect(fd, to); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		_ = unix.Close(fd)
		return nil, err
	}
	return &probe{fd: fd}, nil
}

func (p *probe) result(banner token) probeResult {
	var got token
	_, errno := receive(p.fd, got[:])
	switch {
	case got == banner:
		return probeAnswered
	case errno != unix.EAGAIN:
		return probeFailed
	}
	if _, err := unix.Getpeername(p.fd); err != nil {
		return probeConnecting
	}
	return probeUnaccepted
}
