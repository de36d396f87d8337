package tcplink

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// probe is a connection to a quiet peer's port, made only to see the greeting. It never blocks, and needs no goroutine.
// Being new, it is not held up by data that the peer has yet to read, nor by TCP's backoff after an outage.
type probe struct {
	fd     int
	rounds int // since it was started
}

// probeResult is what a probe has shown so far.
type probeResult uint8

const (
	probeConnecting probeResult = iota
	probeIgnored                // the peer's kernel has taken the connection, and the peer has not
	probeGreeted
	probeFailed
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

func (p *probe) result(greeting token) probeResult {
	var got token
	switch _, errno := receive(p.fd, got[:]); {
	case got == greeting:
		return probeGreeted
	case errno != unix.EAGAIN:
		return probeFailed
	}
	if _, err := unix.Getpeername(p.fd); err != nil {
		return probeConnecting
	}
	return probeIgnored
}

// leave writes a notice for the peer to find when it takes the connection.
func (p *probe) leave(notice token) { _, _ = send(p.fd, notice[:], nil) }

func (p *probe) close() { _ = unix.Close(p.fd) }
