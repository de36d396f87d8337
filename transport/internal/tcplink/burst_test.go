package tcplink

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

func TestOnlyALongBurstUsesNagle(t *testing.T) {
	ranks := startRanks(t, 2)
	r := ranks[0]
	r.awaitConnection(t, 1)
	r.Lock()
	defer r.Unlock()
	l := r.links[1]
	write := func(gap time.Duration) (needsPoll bool) {
		l.Write(&match.Frame{Kind: kindPong}, nil)
		r.burst.lastFlush = time.Now().Add(-gap)
		return r.Flush()
	}
	usesNagle := func() bool {
		noDelay, err := unix.GetsockoptInt(l.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY)
		check(t, err)
		return noDelay == 0
	}
	const noGap = -time.Hour
	for name, end := range map[string]func(){"a poll": func() { r.Poll(nil) }, "a pause": func() { write(time.Millisecond) }} {
		r.Poll(nil)
		for i := range 3 * writesBeforeNagle {
			needsPoll := write(noGap)
			if want := i >= writesBeforeNagle; needsPoll != want || usesNagle() != want {
				t.Fatalf("after write %d, a poll is needed: %v, and Nagle's algorithm is on: %v", i, needsPoll, usesNagle())
			}
		}
		end()
		if usesNagle() {
			t.Errorf("%s has not ended the burst", name)
		}
	}
}
