package match

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/race"
)

var (
	deep     = flag.Bool("deep", false, "search larger cases and run many more random programs, for minutes")
	onlySeed = flag.Uint64("seed", 0, "run only the random program with this seed")
)

// program draws the steps of a random job.
type program struct {
	*world
	*rand.Rand
	verbs        []verb // drawn from evenly, so that repeats give weight
	wildcards    bool   // receives may be from any source
	deliveryRate int    // out of 10 steps, how many move frames
	hub          bool   // most messages go to rank 0
}

var budgetsInBlocks = []int{0, 0, 1, 1, 2, 3, 4, 6, 9, 16, 40, 200}

func newProgram(seed uint64, counts *coverage) *program {
	r := rand.New(rand.NewPCG(seed, 0))
	budgets := make([]int, 1+r.IntN(5))
	for i := range budgets {
		budgets[i] = budgetsInBlocks[r.IntN(len(budgetsInBlocks))]
	}
	sizes := smallSizes
	sizes.wantBatch = 1 + r.IntN(3)
	p := &program{world: newWorld(sizes, budgets...), Rand: r, deliveryRate: 3 + r.IntN(6), hub: r.IntN(3) > 0}
	p.coverage = counts
	flaky := r.IntN(2) == 0
	for from, m := range p.machines {
		for to := range p.machines {
			link := &p.wires[from][to]
			link.grantsBase = r.IntN(4) == 0
			if link.grantsBase {
				link.Write(&Frame{Kind: Grant, Size: m.BaseCredit()}, nil)
			}
			if to >= from && r.IntN(2) == 0 {
				p.share(from, to, 1+(from+to)%3)
			}
			if flaky {
				link.flaky = r
			}
		}
	}
	if r.IntN(2) == 0 {
		p.addWorldLane(1)
		p.addGroup(r.Perm(len(budgets))[:1+r.IntN(len(budgets))], r.IntN(2))
	}
	return p
}

func (p *program) allow(weight int, verbs ...verb) {
	p.verbs = append(p.verbs, slices.Repeat(verbs, weight)...)
}

func (p *program) run(steps int) {
	var pending []action
	for range steps {
		pending = p.pending(pending[:0])
		if len(pending) > 0 && p.IntN(10) < p.deliveryRate {
			step := pending[p.IntN(len(pending))]
			if step.verb == doDeliver && p.wires[step.peer][step.rank].pieces[0].head.Kind == 0 && p.IntN(2) == 0 {
				step.verb = doFill
			}
			step.defers = p.IntN(4) == 0
			p.do(step)
		} else if a := p.draw(); p.IntN(50) == 0 {
			p.runUntilQuiet()
		} else if !p.dead[a.rank] {
			p.do(a)
		}
	}
	p.runUntilQuiet()
}

func (p *program) draw() action {
	a := action{verb: p.verbs[p.IntN(len(p.verbs))], space: p.IntN(len(p.spaces)), tag: p.IntN(3), nth: p.IntN(1000), wide: p.IntN(30) == 0}
	members := p.spaces[a.space].members
	a.rank, a.peer = members[p.IntN(len(members))], members[p.IntN(len(members))]
	a.gaps = a.nth%5 == 0
	toHub := p.hub && p.IntN(8) > 0
	switch a.verb {
	case doSend, doSsend, doBsend:
		a.size = []int{0, 1, 8, 128, 129, 368, 599, 601, 800, 1300}[p.IntN(10)]
		if toHub {
			a.peer = members[0]
		}
	case doRecv, doRecvNew, doProbe, doIprobe:
		a.size, a.defers = 1400, p.IntN(2) == 0
		if p.IntN(10) == 0 {
			a.size = 130
		}
		if toHub {
			a.rank = members[0]
		}
		if p.IntN(3) == 0 {
			a.tag = AnyTag
		}
		if p.wildcards && p.IntN(3) == 0 {
			a.peer = AnySource
		}
	case doCancel, doWithdraw:
		// Few operations are in mid-transfer at any moment, and those find the most bugs, so prefer them.
		if i := slices.IndexFunc(p.unfinished(a.rank), inMidTransfer); i >= 0 && p.IntN(2) == 0 {
			a.nth = i
		}
	}
	return a
}

func inMidTransfer(t *transfer) bool {
	return t.partner != nil || t.op.state == sendingEager || t.op.state == awaitingMatch || t.op.exposed || t.op.state == held && t.op.id != 0
}

// forSeeds runs a check on many programs, and returns what they reached, or nil if only one was asked for.
func forSeeds(t *testing.T, programs uint64, check func(p *program)) *coverage {
	counts := &coverage{interfered: map[interference]int{}, events: map[event]int{}}
	if *deep {
		programs *= 30
	} else if race.Enabled {
		programs /= 4
	}
	first, last := uint64(1), programs
	if *onlySeed != 0 {
		first, last, counts = *onlySeed, *onlySeed, nil
	}
	for seed := first; seed <= last; seed++ {
		p := newProgram(seed, counts)
		if err := attempt(func() *world { return p.world }, func() { check(p) }); err != nil {
			t.Fatalf("-seed %d: %v", seed, err)
		}
	}
	return counts
}

// naivePairs is the reference: every message arrives as it is sent, into a queue without bound.
// It returns, for each receive in the order of posting, the serial of its send, or -1.
func naivePairs(history []action) []int {
	var pairs []int
	var queued, open []*transfer
	sends := 0
	for _, a := range history {
		switch t := (&transfer{action: a}); a.verb {
		case doSend, doSsend, doBsend:
			t.serial = sends
			sends++
			if i := slices.IndexFunc(open, func(r *transfer) bool { return r.wants(t) }); i >= 0 {
				pairs[open[i].serial] = t.serial
				open = slices.Delete(open, i, i+1)
			} else {
				queued = append(queued, t)
			}
		case doRecv, doRecvNew:
			t.serial, pairs = len(pairs), append(pairs, -1)
			if i := slices.IndexFunc(queued, t.wants); i >= 0 {
				pairs[t.serial] = queued[i].serial
				queued = slices.Delete(queued, i, i+1)
			} else {
				open = append(open, t)
			}
		}
	}
	return pairs
}

// Without AnySource and cancellation, which receive gets which message does not depend on timing.
func TestRandomProgramsPairAsANaiveMatcherDoes(t *testing.T) {
	forSeeds(t, 1000, func(p *program) {
		p.allow(3, doSend, doSend, doRecv, doRecvNew)
		p.allow(1, doSsend, doBsend, doProbe, doIprobe, doTrim)
		p.run(300)
		var pairs []int
		for _, r := range p.receives {
			if r.partner != nil {
				pairs = append(pairs, r.partner.serial)
			} else if r.verb != doProbe {
				pairs = append(pairs, -1)
			}
		}
		if want := naivePairs(p.history); !slices.Equal(pairs, want) {
			fail("the receives got messages %v, and would get %v from the naive matcher", pairs, want)
		}
		p.drain()
		p.auditEnd()
	})
}

func TestRandomProgramsThatCancel(t *testing.T) {
	counts := forSeeds(t, 2000, func(p *program) {
		p.wildcards = true
		p.allow(3, doSend, doSend, doRecv, doRecvNew)
		p.allow(1, doSsend, doBsend, doProbe, doTrim)
		p.allow(p.IntN(4), doIprobe)
		p.allow(p.IntN(4), doCancel)
		p.allow(p.IntN(3), doWithdraw)
		p.run(300)
		for _, tag := range []int{0, 1, AnyTag} {
			p.checkIprobe(action{verb: doIprobe, peer: AnySource, tag: tag})
		}
		p.drain()
		p.auditEnd()
	})
	if counts == nil {
		return
	}
	for _, e := range []event{
		"a direct recv", "a direct probe", "a late claim", "a late recall",
		"a fetch", "a deferred fetch", "a failed fetch", "a revoked fetch", "a buffered fetch", "a discarded buffer",
	} {
		if counts.events[e] == 0 {
			t.Errorf("no program reached %s", e)
		}
	}
	for kind := Eager; kind <= Decline; kind++ {
		if counts.frames[kind] == 0 {
			t.Errorf("no program sent a frame of kind %d", kind)
		}
	}
	for state := held; state <= probing; state++ {
		for _, v := range []verb{doCancel, doWithdraw} {
			if counts.interfered[interference{v, state}] == 0 {
				t.Errorf("no program tried to %s an operation in state %d", v, state)
			}
		}
	}
}

func TestRandomProgramsThatCloseAndDie(t *testing.T) {
	counts := forSeeds(t, 2000, func(p *program) {
		p.wildcards = true
		p.allow(12, doSend, doSend, doRecv, doRecvNew)
		p.allow(4, doSsend, doBsend, doProbe, doIprobe, doCancel, doWithdraw, doFailOnClose, doWatch)
		p.allow(p.IntN(2), doClose, doClose, doCloseAll)
		p.allow(p.IntN(2), doDie)
		p.allow(p.IntN(3)/2, doFinalize)
		p.run(300)
		p.checkWatching()
		p.drain()
		p.auditEnd()
	})
	if counts != nil && counts.frames[Closed] == 0 {
		t.Error("no program heard that a channel was closed")
	}
}

// checkWatching checks that after a Watch nothing waits for a rank that has left, where the channel promises that.
func (w *world) checkWatching() {
	for rank := range w.machines {
		if !w.dead[rank] {
			w.do(action{verb: doWatch, rank: rank})
		}
	}
	w.runUntilQuiet()
	for rank := range w.machines {
		for _, t := range w.unfinished(rank) {
			s := w.spaces[t.space]
			require(t.peer == AnySource || s.lane == 0 && !t.failsOnClose || !s.channels[t.peer].closed, "hang: an operation waits for a rank that has left")
		}
	}
}
