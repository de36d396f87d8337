package shmlink

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// doorbell is how a rank is woken: a Unix datagram socket with an abstract name. The same socket rings the doorbells of
// all local peers, so a new peer needs no descriptor. The name vanishes with its process, so it also shows who is alive.
type doorbell struct {
	name    doorbellName
	fd      int
	probe   int            // a second socket: connecting it tests a name without waking the owner
	pending []doorbellName // the doorbells that could not be rung yet

	// These are kept so that ringing allocates nothing.
	target  unix.SockaddrUnix
	strings map[doorbellName]string
}

const doorbellNameSize = 32

type doorbellName = [doorbellNameSize]byte

func openDoorbell() (*doorbell, error) {
	d := &doorbell{strings: map[doorbellName]string{}}
	copy(d.name[:], "@onecopy-"+rand.Text())
	const kind = unix.SOCK_DGRAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	var socketErr, probeErr error
	d.fd, socketErr = unix.Socket(unix.AF_UNIX, kind, 0)
	d.probe, probeErr = unix.Socket(unix.AF_UNIX, kind, 0)
	err := cmp.Or(socketErr, probeErr)
	if err == nil {
		err = unix.Bind(d.fd, d.address(d.name))
	}
	if err != nil {
		d.close()
		return nil, fmt.Errorf("opening the socket by which this rank is woken: %w", err)
	}
	return d, nil
}

func (d *doorbell) address(name doorbellName) *unix.SockaddrUnix {
	text, known := d.strings[name]
	if !known {
		text = string(name[:])
		d.strings[name] = text
	}
	d.target = unix.SockaddrUnix{Name: text}
	return &d.target
}

// ring wakes the owner of a name. The kernel refuses a datagram while hundreds from this socket are unread.
// The name is then kept for retry, so that no wake-up is lost.
func (d *doorbell) ring(name doorbellName) {
	rung := d.tryRing(name)
	if !rung && !slices.Contains(d.pending, name) {
		d.pending = append(d.pending, name)
	}
}

func (d *doorbell) tryRing(name doorbellName) bool {
	err := unix.Sendto(d.fd, nil, unix.MSG_NOSIGNAL, d.address(name))
	return err == nil || errors.Is(err, unix.ECONNREFUSED)
}

func (d *doorbell) retry() (pending bool) {
	if len(d.pending) > 0 { // the method value is allocated
		d.pending = slices.DeleteFunc(d.pending, d.tryRing)
	}
	return len(d.pending) > 0
}

// drain takes one datagram. There is seldom a second, and that would only wake the rank again.
func (d *doorbell) drain() {
	var discarded [1]byte
	_, _ = unix.Read(d.fd, discarded[:])
}

// isClosed reports whether the owner of a name has closed it or has ended.
func (d *doorbell) isClosed(name doorbellName) bool {
	return errors.Is(unix.Connect(d.probe, d.address(name)), unix.ECONNREFUSED)
}

// close also takes a doorbell that could not be opened, whose descriptors are -1.
func (d *doorbell) close() {
	_ = unix.Close(d.fd)
	_ = unix.Close(d.probe)
}
