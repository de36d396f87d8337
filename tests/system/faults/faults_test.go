//go:build system

package faults

import (
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// toll is whom a fault may cost the job.
type toll int

const (
	nobody   toll = iota
	victim        // one rank
	itsHost       // the victim and its neighbours
	anybody       // the job may fall apart, but those who stay together agree
	wholeJob      // launch ends it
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
	{name: "reset-link", toll: anybody, hosts: true, prepare: giveUpSoon, strike: func(r *run) {
		r.filter("reject with tcp reset")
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
	{name: "stall-link", hosts: true, strike: func(r *run) { r.filter("drop"); r.heal() }},
	{name: "cancel-rank", toll: victim, prepare: func(r *run) {
		r.program.Quitter, r.program.QuitTime, r.lost[r.victim] = r.victim, r.upTo(longestDelay), true
	}},
	{name: "stop-agent", strike: func(r *run) { r.pause(r.agent()) }},
	{name: "kill-joining-rank", toll: wholeJob, joining: true, strike: killVictim},
	{name: "partition", toll: anybody, hosts: true, prepare: giveUpSoon, strike: func(r *run) { r.filter("drop") }},
	{name: "kill-hasty-rank", toll: victim, prepare: beHasty, strike: killVictim},
	{name: "kill-launcher", toll: wholeJob, strike: func(r *run) { r.launcher.Signal(syscall.SIGKILL) }},
	{name: "stop-launcher", strike: func(r *run) { r.pause(r.watch(r.launcher.Pid)) }},
	{name: "kill-remote-agent", toll: itsHost, hosts: true, strike: func(r *run) { r.signal(r.agent(), syscall.SIGKILL) }},
	{name: "stop-and-kill-rank", toll: victim, strike: func(r *run) {
		r.signal(r.ranks[r.victim], syscall.SIGSTOP)
		time.Sleep(r.upTo(longestPause))
		killVictim(r)
	}},
	{name: "stop-rank-too-long", toll: anybody, prepare: giveUpSoon, strike: func(r *run) {
		r.signal(r.ranks[r.victim], syscall.SIGSTOP)
		time.Sleep(shortTimeout + r.upTo(shortTimeout))
		r.signal(r.ranks[r.victim], syscall.SIGCONT)
	}},
}

const (
	longestDelay = 150 * time.Millisecond // before a fault
	longestPause = 300 * time.Millisecond
	shortTimeout = time.Second
)

func killVictim(r *run) {
	r.lost[r.victim] = true
	r.signal(r.ranks[r.victim], syscall.SIGKILL)
}

func beHasty(r *run) { r.program.Hasty = true }

func giveUpSoon(r *run) { r.peerTimeout = shortTimeout }

func (r *run) pause(p process) {
	r.signal(p, syscall.SIGSTOP)
	time.Sleep(r.upTo(longestPause))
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

func (r *run) heal() {
	time.Sleep(r.upTo(longestPause))
	r.cluster.Hosts[r.victim/r.perHost].Filter()
}
