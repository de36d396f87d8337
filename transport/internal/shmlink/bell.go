package shmlink

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// bell is a datagram socket with an abstract name. One serves to wake every rank of the node, so talking
// to a new peer needs no descriptor; and since the name goes with its process, it also shows who is alive.
type bell struct {
	name  bellName
	fd    int
	probe int // a second socket: connecting it tests a name without waking its owner
	owed  []bellName
	to    unix.SockaddrUnix
	texts map[bellName]string // so that waking a rank allocates nothing
}

const bellNameSize = 32

type bellName = [bellNameSize]byte

func openBell() (*bell, error) {
	b := &bell{fd: -1, probe: -1, texts: map[bellName]string{}}
	copy(b.name[:], "@onecopy-"+rand.Text())
	const kind = unix.SOCK_DGRAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	var err error
	if b.fd, err = unix.Socket(unix.AF_UNIX, kind, 0); err == nil {
		if b.probe, err = unix.Socket(unix.AF_UNIX, kind, 0); err == nil {
			err = unix.Bind(b.fd, b.address(b.name))
		}
	}
	if err != nil {
		b.close()
		return nil, fmt.Errorf("opening the socket by which this rank is woken: %w", err)
	}
	return b, nil
}

func (b *bell) address(name bellName) *unix.SockaddrUnix {
	text, known := b.texts[name]
	if !known {
		text = string(name[:])
		b.texts[name] = text
	}
	b.to = unix.SockaddrUnix{Name: text}
	return &b.to
}

// ring never loses a wake-up. The kernel refuses one while hundreds of this socket's are unread.
func (b *bell) ring(name bellName) {
	if !b.tryRing(name) && !slices.Contains(b.owed, name) {
		b.owed = append(b.owed, name)
	}
}

func (b *bell) tryRing(name bellName) bool {
	err := unix.Sendto(b.fd, nil, unix.MSG_NOSIGNAL, b.address(name))
	return err == nil || errors.Is(err, unix.ECONNREFUSED)
}

func (b *bell) ringOwed() bool {
	if len(b.owed) > 0 { // the method value is allocated
		b.owed = slices.DeleteFunc(b.owed, b.tryRing)
	}
	return len(b.owed) > 0
}

// hush takes one datagram. There is seldom a second, and that only wakes the rank again.
func (b *bell) hush() {
	var scrap [1]byte
	_, _ = unix.Read(b.fd, scrap[:])
}

func (b *bell) isGone(name bellName) bool {
	return errors.Is(unix.Connect(b.probe, b.address(name)), unix.ECONNREFUSED)
}

func (b *bell) close() {
	for _, fd := range []int{b.fd, b.probe} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}
