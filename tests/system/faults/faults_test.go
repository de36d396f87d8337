//go:build system

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// allowedLoss says which ranks a job may lose to a fault.
type allowedLoss int

const (
	nobody          allowedLoss = iota
	victim                      // one rank
	victimsHost                 // all ranks on the victim's host
	victimIfEvicted             // the victim, if the others evict it
	oneSide                     // some ranks, while one group goes on
	anybody                     // the job may fall apart, but at most one group finishes
	wholeJob                    // launch ends it
)

type fault struct {
	name        string
	allowedLoss allowedLoss
	hosts       bool // the fault needs hosts that are network namespaces
	joining     bool // the fault is injected while the ranks join
	// prepare changes the job before it starts, and inject acts on the running job. Either may be nil.
	prepare, inject func(*run)
}

// faults lists every fault. A run's seed, modulo their number, selects one.
var faults = []fault{
	{name: "kill-rank", allowedLoss: victim, inject: killVictim},
	{name: "stop-rank", inject: func(r *run) { r.pause(r.ranks[r.victim]) }},
	{name: "cancel-calls", prepare: cancelAtRandom},
	// One end may never get the reset, and then learns of it only from its peer timeout.
	{name: "reset-link", allowedLoss: oneSide, hosts: true, prepare: useShortPeerTimeout, inject: func(r *run) {
		r.filter("reject with tcp reset")
		time.Sleep(r.upTo(longestPause))
		r.removeFilter()
	}},
	{name: "kill-two-ranks", allowedLoss: victim, inject: func(r *run) {
		killVictim(r)
		time.Sleep(r.upTo(20 * time.Millisecond))
		r.victim = (r.victim + 1 + r.rng.IntN(r.size-1)) % r.size
		killVictim(r)
	}},
	{name: "kill-agent", allowedLoss: wholeJob, inject: func(r *run) { r.signal(r.agent(), syscall.SIGKILL) }},
	{name: "no-descriptors", allowedLoss: anybody, prepare: useShortPeerTimeout, inject: func(r *run) { r.limitDescriptors(uint64(r.rng.IntN(16))) }},
	{name: "stall-link", hosts: true, inject: stallLink},
	{name: "cancel-rank", allowedLoss: victim, prepare: func(r *run) {
		r.program.Quitter = r.victim
		r.program.QuitTime = r.upTo(longestDelay)
		r.lost[r.victim] = true
	}},
	{name: "stop-agent", inject: func(r *run) { r.pause(r.agent()) }},
	{name: "kill-joining-rank", allowedLoss: wholeJob, joining: true, inject: killVictim},
	{name: "partition", allowedLoss: oneSide, hosts: true, prepare: useShortPeerTimeout, inject: func(r *run) { r.filter("drop") }},
	{name: "kill-cancelling-rank", allowedLoss: victim, prepare: cancelAtRandom, inject: killVictim},
	{name: "kill-launcher", allowedLoss: wholeJob, inject: func(r *run) { r.launcher.Signal(syscall.SIGKILL) }},
	{name: "stop-launcher", inject: func(r *run) { r.pause(r.watch(r.launcher.Pid)) }},
	{name: "kill-remote-agent", allowedLoss: victimsHost, hosts: true, inject: func(r *run) { r.signal(r.agent(), syscall.SIGKILL) }},
	{name: "stop-and-kill-rank", allowedLoss: victim, inject: func(r *run) {
		r.signal(r.ranks[r.victim], syscall.SIGSTOP)
		time.Sleep(r.upTo(longestPause))
		killVictim(r)
	}},
	{name: "stop-rank-too-long", allowedLoss: victimIfEvicted, prepare: useShortPeerTimeout, inject: stopTooLong},
	{name: "short-outage", hosts: true, prepare: func(r *run) { r.peerTimeout = 2 * shortTimeout }, inject: interruptBriefly},
	{name: "stop-sender", prepare: targetSteps(onMessages), inject: func(r *run) { r.stopOffered(cutAfter + r.upTo(longestPause)) }},
	{name: "stop-lock-target", prepare: targetSteps(onLocks), inject: func(r *run) { r.stopOffered(r.upTo(cutAfter + longestPause)) }},
	{name: "long-outage", allowedLoss: oneSide, hosts: true, prepare: useShortPeerTimeout, inject: func(r *run) {
		r.filter("drop")
		time.Sleep(shortTimeout + r.upTo(shortTimeout))
		r.removeFilter()
	}},
	{name: "busy-rank", prepare: useShortPeerTimeout, inject: func(r *run) {
		r.signal(r.ranks[r.victim], syscall.SIGUSR1)
		r.await("the rank has computed", func() bool { return len(r.events(computed)) > 0 || !r.ranks[r.victim].running() })
	}},
	{name: "stutter-cancelling-ranks", prepare: cancelAtRandom, inject: stopRanksBriefly},
	{name: "stall-cancelling-link", hosts: true, prepare: cancelAtRandom, inject: stallLink},
	{name: "evict-cancelling-rank", allowedLoss: victimIfEvicted, inject: stopTooLong, prepare: func(r *run) {
		cancelAtRandom(r)
		useShortPeerTimeout(r)
	}},
}

const (
	longestDelay = 150 * time.Millisecond // before a fault
	longestPause = 300 * time.Millisecond
	shortTimeout = time.Second
	cutAfter     = 2 * time.Second // without progress for this long, a message whose context has ended gets ErrCut
)

func killVictim(r *run) {
	r.lost[r.victim] = true
	r.signal(r.ranks[r.victim], syscall.SIGKILL)
}

func cancelAtRandom(r *run) { r.program.CancelsAtRandom = true }

// useShortPeerTimeout also gives the job a second node, because the ranks of one node never evict each other.
func useShortPeerTimeout(r *run) {
	r.peerTimeout = shortTimeout
	r.nodes = max(r.nodes, 2)
}

func stopTooLong(r *run) { r.stopFor(r.ranks[r.victim], shortTimeout+r.upTo(shortTimeout)) }

// stopRanksBriefly stops one rank after another for a moment, so that many calls time out with their data under way.
func stopRanksBriefly(r *run) {
	for range 40 {
		r.stopFor(r.ranks[r.rng.IntN(1+r.rng.IntN(r.size))], r.upTo(8*time.Millisecond))
		time.Sleep(r.upTo(2 * time.Millisecond))
	}
}

func targetSteps(steps focus) func(*run) {
	return func(r *run) {
		r.program.CancelsAtRandom = true
		r.program.Focus = steps
		r.program.TargetFile = filepath.Join(r.t.TempDir(), "aim")
		if steps == onLocks {
			r.nodes = min(r.nodes, 1+r.rng.IntN(2)) // only between local peers could a lock and its data take different routes
		}
	}
}

// stopOffered stops the rank that another names in offerVictim.
func (r *run) stopOffered(length time.Duration) {
	harness.Check(r.t, os.WriteFile(r.program.TargetFile, nil, 0o600))
	r.await("a rank has named the victim", func() bool { return len(r.events(victimNamed)) > 0 })
	r.victim = r.events(victimNamed)[0].Victim
	r.signal(r.ranks[r.victim], syscall.SIGSTOP)
	harness.Check(r.t, os.Remove(r.program.TargetFile+claimSuffix))
	time.Sleep(length)
	r.signal(r.ranks[r.victim], syscall.SIGCONT)
}

func stallLink(r *run) {
	r.filter("drop")
	time.Sleep(r.upTo(longestPause))
	r.removeFilter()
}

// interruptBriefly drops packets for nearly half the peer timeout. A busy machine may take longer to lift the filter,
// and then the job may lose ranks.
func interruptBriefly(r *run) {
	start := time.Now()
	r.filter("drop")
	time.Sleep(r.peerTimeout*9/20 - time.Since(start))
	r.removeFilter()
	if time.Since(start) > r.peerTimeout/2 {
		r.allowedLoss = oneSide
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

// filter applies an nftables action to the TCP packets that reach the victim's host, either from the next host or from all
// hosts. The launcher's connections are not affected.
func (r *run) filter(action string) {
	host := r.victim / r.perHost
	source := "!= " + r.cluster.Head.Address
	if r.rng.IntN(2) == 0 {
		source = r.cluster.Hosts[(host+1)%len(r.cluster.Hosts)].Address
	}
	r.cluster.Hosts[host].Filter(fmt.Sprintf("iifname != lo ip saddr %s meta l4proto tcp %s", source, action))
}

func (r *run) removeFilter() { r.cluster.Hosts[r.victim/r.perHost].Filter() }
