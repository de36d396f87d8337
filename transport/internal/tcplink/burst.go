package tcplink

import (
	"time"

	"golang.org/x/sys/unix"
)

// A small write costs a few microseconds if it becomes a packet of its own, and a tenth of that if the kernel appends it to one
// that is waiting. So during a burst of writes a socket uses Nagle's algorithm, which holds small writes until the peer has
// acknowledged the previous packet. The next Poll turns it off again, and that sends what is held.
const (
	// maxBurstGap is the longest time between two Flushes of one burst.
	maxBurstGap = 5 * time.Microsecond
	// writesBeforeNagle is how many of a burst's writes to one peer go out at once, so that a short burst is never delayed.
	writesBeforeNagle = 8
)

// burst is a run of Flushes that follow each other closely, with no Poll between them. The engine's lock guards it.
type burst struct {
	links     []*peerLink // those that have been written to
	usesNagle bool        // on some of the links
	lastFlush time.Time
}

// countWrite adds the write that a link is about to make to the burst.
func (b *burst) countWrite(l *peerLink) {
	l.burstWrites++
	switch l.burstWrites {
	case 1:
		b.links = append(b.links, l)
	case writesBeforeNagle + 1:
		l.setNoDelay(0)
		b.usesNagle = true
	}
}

// end makes the kernel send what it holds.
func (b *burst) end() {
	for _, l := range b.links {
		if l.burstWrites > writesBeforeNagle {
			l.setNoDelay(1)
		}
		l.burstWrites = 0
	}
	b.links, b.usesNagle = b.links[:0], false
}

func (l *peerLink) setNoDelay(value int) {
	if l.state == connected {
		_ = unix.SetsockoptInt(l.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, value) // cannot fail on a TCP socket
	}
}
