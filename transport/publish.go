package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

const (
	// A process counts as busy if it uses more than a CPU divided by busyDivisor. One that only waits uses less.
	busyDivisor = 20
	// idleAfter is for how long a process must not have been busy, before it is taken to have nothing more to do.
	idleAfter = 2 * time.Second
)

// publisher keeps the rank's status page up to date, for shmtop and for launch's diagnosis of a hang.
type publisher struct {
	page    *status.Writer
	latest  status.Rank
	cpuTime time.Duration // of the process, when latest was written
	busyAt  time.Time     // when latest last had Busy set
}

func newPublisher(page *status.Writer, config *Config, secret []byte) publisher {
	now := time.Now()
	return publisher{page: page, busyAt: now, latest: status.Rank{
		Run: jobID(secret), Rank: config.Rank, Size: config.Size, PID: os.Getpid(), Budget: config.RecvBudget, Changed: now, LastTraffic: now,
		Stalled: make([]int, 0, status.MaxStalled), Waits: make([]status.Wait, 0, status.MaxWaits),
	}}
}

// jobID derives a public number from a job's secret. It is 0 only for a job of one node, which has no secret.
func jobID(secret []byte) uint32 {
	if len(secret) == 0 {
		return 0
	}
	digest := sha256.Sum256(secret)
	return binary.BigEndian.Uint32(digest[:]) | 1
}

func (p *publisher) isIdle() bool { return p.latest.Written.Sub(p.busyAt) >= idleAfter }

// publish writes the machine's present state to the page. The caller holds the engine's lock.
func (p *publisher) publish(machine *match.Machine) {
	r, now := &p.latest, time.Now()
	sent, received := r.Sent, r.Received
	waits := append(make([]status.Wait, 0, status.MaxWaits), r.Waits...)
	machine.Report(r)
	if r.Sent != sent || r.Received != received {
		r.LastTraffic = now
		r.Changed = now
	}
	// The machine reports its waits in no fixed order.
	if len(waits) != len(r.Waits) || slices.ContainsFunc(r.Waits, func(w status.Wait) bool { return !slices.Contains(waits, w) }) {
		r.Changed = now
	}
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &clock) // every Linux has this clock
	cpuTime := time.Duration(clock.Nano())
	r.Busy = cpuTime-p.cpuTime > now.Sub(r.Written)/busyDivisor
	if r.Busy {
		p.busyAt = now
	}
	p.cpuTime = cpuTime
	r.Written = now
	p.page.Write(r)
}

func (g *groupInternals) StatusPage() (page status.Rank, open bool) {
	e := g.endpoint
	e.engine.Lock()
	defer e.engine.Unlock()
	open = !e.engine.IsShutDown()
	if open {
		e.publisher.publish(e.engine.Machine)
	}
	page = e.publisher.latest
	page.Stalled, page.Waits = slices.Clone(page.Stalled), slices.Clone(page.Waits)
	return page, open
}
