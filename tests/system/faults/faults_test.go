//go:build system

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// toll is whom a fault may cost the job.
type toll int

const (
	nobody        toll = iota
	victim             // one rank
	itsHost            // the victim and its neighbours
	perhapsVictim      // the victim, if the others give it up
	oneSide            // some ranks, while one group goes on
	anybody            // the job may fall apart, but at most one group finishes
	wholeJob           // launch ends it
)

type fault struct {
	name    string
	toll    toll
	hosts   bool // it needs network namespaces
	joining bool // it strikes while the ranks join
	// prepare changes the job before it starts, and strike acts on the running job. Either may be nil.
	prepare, strike func(*run)
}

// faults are dealt out by seed, in turn.
var faults = []fault{
	{name: "kill-rank", toll: victim, strike: killVictim},
	{name: "stop-rank", strike: func(r *run) { r.pause(r.ranks[r.victim]) }},
	{name: "cancel-calls", prepare: beHasty},
	// One end may never get the reset, and then only its timeout tells it.
	{name: "reset-link", toll: oneSide, hosts: true, prepare: giveUpSoon, strike: func(r *run) {
		r.filter("reject with tcp reset")
		time.Sleep(r.upTo(longestPause))
		r.heal()
	}},
	{name: "kill-two-ranks", toll: victim, strike: func(r *run) {
		killVictim(r)
		time.Sleep(r.upTo(20 * time.Millisecond))
		r.victim = (r.victim + 1 + r.dice.IntN(r.size-1)) % r.size
		killVictim(r)
	}},
	{name: "kill-agent", toll: wholeJob, strike: func(r *run) { r.signal(r.agent(), syscall.SIGKILL) }},
	{name: "no-descriptors", toll: anybody, prepare: giveUpSoon, strike: func(r *run) { r.limitDescriptors(uint64(r.dice.IntN(16))) }},
	{name: "stall-link", hosts: true, strike: stallLink},
	{name: "cancel-rank", toll: victim, prepare: func(r *run) {
		r.program.Quitter, r.program.QuitTime, r.lost[r.victim] = r.victim, r.upTo(longestDelay), true
	}},
	{name: "stop-agent", strike: func(r *run) { r.pause(r.agent()) }},
	{name: "kill-joining-rank", toll: wholeJob, joining: true, strike: killVictim},
	{name: "partition", toll: oneSide, hosts: true, prepare: giveUpSoon, strike: func(r *run) { r.filter("drop") }},
	{name: "kill-hasty-rank", toll: victim, prepare: beHasty, strike: killVictim},
	{name: "kill-launcher", toll: wholeJob, strike: func(r *run) { r.launcher.Signal(syscall.SIGKILL) }},
	{name: "stop-launcher", strike: func(r *run) { r.pause(r.watch(r.launcher.Pid)) }},
	{name: "kill-remote-agent", toll: itsHost, hosts: true, strike: func(r *run) { r.signal(r.agent(), syscall.SIGKILL) }},
	{name: "stop-and-kill-rank", toll: victim, strike: func(r *run) {
		r.signal(r.ranks[r.victim], syscall.SIGSTOP)
		time.Sleep(r.upTo(longestPause))
		killVictim(r)
	}},
	{name: "stop-rank-too-long", toll: perhapsVictim, prepare: giveUpSoon, strike: stopTooLong},
	{name: "short-outage", hosts: true, prepare: func(r *run) { r.peerTimeout = 2 * shortTimeout }, strike: interruptBriefly},
	{name: "stop-sender", prepare: aimAt(onMessages), strike: func(r *run) { r.stopOffered(cutAfter + r.upTo(longestPause)) }},
	{name: "stop-lock-target", prepare: aimAt(onLocks), strike: func(r *run) { r.stopOffered(r.upTo(cutAfter + longestPause)) }},
	{name: "long-outage", toll: oneSide, hosts: true, prepare: giveUpSoon, strike: func(r *run) {
		r.filter("drop")
		time.Sleep(shortTimeout + r.upTo(shortTimeout))
		r.heal()
	}},
	{name: "busy-rank", prepare: giveUpSoon, strike: func(r *run) {
		r.signal(r.ranks[r.victim], syscall.SIGUSR1)
		r.await("the rank has computed", func() bool { return len(r.events(rested)) > 0 || !r.ranks[r.victim].running() })
	}},
	{name: "stutter-hasty-ranks", prepare: beHasty, strike: stutter},
	{name: "stall-hasty-link", hosts: true, prepare: beHasty, strike: stallLink},
	{name: "evict-hasty-rank", toll: perhapsVictim, prepare: func(r *run) { beHasty(r); giveUpSoon(r) }, strike: stopTooLong},
}

const (
	longestDelay = 150 * time.Millisecond // before a fault
	longestPause = 300 * time.Millisecond
	shortTimeout = time.Second
	cutAfter     = 2 * time.Second // of no progress, a message whose context has ended
)

func killVictim(r *run) {
	r.lost[r.victim] = true
	r.signal(r.ranks[r.victim], syscall.SIGKILL)
}

func beHasty(r *run) { r.program.Hasty = true }

// giveUpSoon also sees to a second node, since the ranks of one node never give each other up.
func giveUpSoon(r *run) { r.peerTimeout, r.nodes = shortTimeout, max(r.nodes, 2) }

func stopTooLong(r *run) { r.stopFor(r.ranks[r.victim], shortTimeout+r.upTo(shortTimeout)) }

// stutter stops one rank after another for a moment, so that many calls time out with their data under way.
func stutter(r *run) {
	for range 40 {
		r.stopFor(r.ranks[r.dice.IntN(1+r.dice.IntN(r.size))], r.upTo(8*time.Millisecond))
		time.Sleep(r.upTo(2 * time.Millisecond))
	}
}

func aimAt(steps focus) func(*run) {
	return func(r *run) {
		r.program.Hasty, r.program.Focus, r.program.AimFile = true, steps, filepath.Join(r.t.TempDir(), "aim")
		if steps == onLocks {
			r.nodes = min(r.nodes, 1+r.dice.IntN(2)) // only between neighbours could a lock and the data take different routes
		}
	}
}

// stopOffered stops the rank that another names in offerVictim.
func (r *run) stopOffered(length time.Duration) {
	r.must(os.WriteFile(r.program.AimFile, nil, 0o600))
	r.await("a rank has named the victim", func() bool { return len(r.events(aimed)) > 0 })
	r.victim = r.events(aimed)[0].Victim
	r.signal(r.ranks[r.victim], syscall.SIGSTOP)
	r.must(os.Remove(r.program.AimFile + claimSuffix))
	time.Sleep(length)
	r.signal(r.ranks[r.victim], syscall.SIGCONT)
}

func stallLink(r *run) {
	r.filter("drop")
	time.Sleep(r.upTo(longestPause))
	r.heal()
}

// interruptBriefly drops packets for nearly half the peer timeout. A busy machine may take longer to lift the filter,
// and then the job may lose ranks.
func interruptBriefly(r *run) {
	start := time.Now()
	r.filter("drop")
	time.Sleep(r.peerTimeout*9/20 - time.Since(start))
	r.heal()
	if time.Since(start) > r.peerTimeout/2 {
		r.toll = oneSide
	}
}

func (r *run) pause(p process) { r.stopFor(p, r.upTo(longestPause)) }

func (r *run) stopFor(p process, length time.Duration) {
	r.signal(p, syscall.SIGSTOP)
	time.Sleep(length)
	r.signal(p, syscall.SIGCONT)
}

func (r *run) limitDescriptors(limit uint64) {
	if err := unix.Prlimit(r.ranks[r.victim].Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil); err != nil {
		r.t.Errorf("limiting descriptors: %v", err)
	}
	time.Sleep(r.upTo(longestPause))
}

// filter acts on what reaches the victim's host from the next host, or from all. The launcher's connections stay.
func (r *run) filter(action string) {
	host := r.victim / r.perHost
	source := "!= " + r.cluster.Head.Address
	if r.dice.IntN(2) == 0 {
		source = r.cluster.Hosts[(host+1)%len(r.cluster.Hosts)].Address
	}
	r.cluster.Hosts[host].Filter(fmt.Sprintf("iifname != lo ip saddr %s meta l4proto tcp %s", source, action))
}

func (r *run) heal() { r.cluster.Hosts[r.victim/r.perHost].Filter() }
