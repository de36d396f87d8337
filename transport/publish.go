package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/status"
)

// busyShare is the part of a processor, as a divisor, from which a process does more than wait.
const busyShare = 20

// idleAfter is for how long a process must only have waited, before it is taken to have nothing more to do.
const idleAfter = 2 * time.Second

// publisher keeps the rank's status page up to date.
type publisher struct {
	page   *status.Writer
	latest status.Rank
	spent  time.Duration // the process's processor time when latest was written
	busyAt time.Time     // when latest last had Busy set
}

func (p *publisher) isIdle() bool { return p.latest.Written.Sub(p.busyAt) >= idleAfter }

func newPublisher(page *status.Writer, config Config, secret []byte) publisher {
	var run uint32
	if len(secret) > 0 { // only a job of several nodes has one
		digest := sha256.Sum256(secret)
		run = binary.BigEndian.Uint32(digest[:]) | 1
	}
	return publisher{page: page, busyAt: time.Now(), latest: status.Rank{
		Run: run, Changed: time.Now(),
		Rank: config.Rank, Size: config.Size, PID: os.Getpid(), Budget: config.RecvBudget, LastTraffic: time.Now(),
		Stalled: make([]int, 0, status.MaxStalled), Waits: make([]status.Wait, 0, status.MaxWaits),
	}}
}

func (e *Endpoint) publish() {
	r := &e.publisher.latest
	sent, received := r.Sent, r.Received
	var room [status.MaxWaits]status.Wait
	waits, now := append(room[:0], r.Waits...), time.Now()
	if e.machine.Report(r); r.Sent != sent || r.Received != received {
		r.LastTraffic, r.Changed = now, now
	}
	// The machine reports its waits in no fixed order.
	if len(waits) != len(r.Waits) || slices.ContainsFunc(r.Waits, func(w status.Wait) bool { return !slices.Contains(waits, w) }) {
		r.Changed = now
	}
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock) // every Linux has this clock
	spent := time.Duration(clock.Nano())
	r.Busy = spent-e.publisher.spent > now.Sub(r.Written)/busyShare
	if r.Busy {
		e.publisher.busyAt = now
	}
	r.Written, e.publisher.spent = now, spent
	e.publisher.page.Write(r)
}

// NameCalls makes the rank's status show an operation on a protocol's channel as the call that name gives for its tag,
// and not as a send or receive. It leaves out those that get "". Name must be quick, and must not call the endpoint.
func (c *Channel) NameCalls(name func(tag int) string) {
	c.endpoint.lock()
	defer c.endpoint.unlock()
	c.channel.SetNamer(name)
}
