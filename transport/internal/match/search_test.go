package match

import (
	"encoding/binary"
	"hash/maphash"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/race"
)

// choice is the calls that a rank may make at one point of its program. The search tries each.
type choice []action

// smallCase is a job in which rank 0 receives and the others send.
type smallCase struct {
	name         string
	budgets      []int // of rank 0, in blocks
	programs     [][]choice
	shared       bool // the ranks share memory
	forbidsFetch bool // see world
	deep         bool // only with -deep
	slow         bool // not under the race detector
}

const tagA, tagB = 0, 1

// The message sizes cost one block, cost two blocks, and exceed the eager limit.
const tiny, twoBlocks, large = 1, 200, 601

func sends(size int, tags ...int) (c choice) {
	for _, tag := range tags {
		c = append(c, action{verb: doSend, tag: tag, size: size})
	}
	return c
}

func patterns(v verb, source int, tags ...int) (c choice) {
	for _, tag := range tags {
		c = append(c, action{verb: v, peer: source, tag: tag})
	}
	return c
}

func smallCases() []smallCase {
	var (
		a, b, aOrB = sends(tiny, tagA), sends(tiny, tagB), sends(tiny, tagA, tagB)
		anySize    = slices.Concat(b, sends(twoBlocks, tagB), sends(large, tagB), choice{{verb: doSsend, tag: tagB}})
		recvA      = patterns(doRecvNew, 1, tagA)
		recvB      = patterns(doRecvNew, 1, tagB)
		named      = patterns(doRecvNew, 1, tagA, tagB, AnyTag)
		bOrAny     = patterns(doRecvNew, 1, tagB, AnyTag)
		wild       = patterns(doRecvNew, AnySource, tagB, AnyTag)
		recv       = slices.Concat(named, wild)
		looks      = slices.Concat(patterns(doProbe, 1, tagB, AnyTag), patterns(doIprobe, 1, tagB, AnyTag))
		wildLooks  = slices.Concat(patterns(doProbe, AnySource, tagB, AnyTag), patterns(doIprobe, AnySource, tagB, AnyTag))
		cancel     = choice{{verb: doCancel}, {verb: doCancel, nth: 1}}
		stop       = slices.Concat(cancel, choice{{verb: doWithdraw}, {verb: doWithdraw, nth: 1}})
		fetchable  = slices.Concat(sends(large, tagB), choice{{verb: doBsend, tag: tagB, size: large}})
		irecvB     = choice{{verb: doRecvNew, peer: 1, tag: tagB, defers: true}}
		gapped     = choice{{verb: doSend, tag: tagB, size: large, gaps: true}, {verb: doSend, tag: tagB, size: twoBlocks, gaps: true}}
		recvGapped = choice{{verb: doRecv, peer: 1, tag: tagB, size: 2 * large, gaps: true}}
		ssend      = choice{{verb: doSsend, tag: tagB, size: tiny}}
	)
	return []smallCase{
		{name: "every pattern", budgets: []int{0, 1, 2, 4}, programs: [][]choice{{recv, recv}, {aOrB, aOrB}}},
		{name: "every size", budgets: []int{0, 1, 4, 8}, programs: [][]choice{{bOrAny, bOrAny}, {a, anySize}}},
		{name: "cancelled receives", budgets: []int{0, 1, 4}, programs: [][]choice{{bOrAny, cancel, recv}, {a, b}}},
		{name: "cancelled sends", budgets: []int{0, 1, 4}, programs: [][]choice{{looks, bOrAny}, {anySize, cancel, b}}},
		{name: "probes", budgets: []int{0, 1, 4}, programs: [][]choice{{slices.Concat(looks, wildLooks), named}, {a, b}}},
		{name: "two probes", budgets: []int{0, 1}, programs: [][]choice{{looks, looks}, {a, b, cancel}}},
		{name: "three messages", budgets: []int{0, 1, 4}, programs: [][]choice{{recvB, bOrAny, recvA}, {a, aOrB, b}}},
		{name: "synchronous sends", budgets: []int{0, 4, 8}, programs: [][]choice{{recvB, recvB}, {ssend, stop, ssend}}},
		{name: "synchronous sends in shared memory", budgets: []int{4, 8}, programs: [][]choice{{recvB, recvB}, {ssend, ssend, stop, ssend}}, shared: true},
		{name: "fetches", budgets: []int{0, 4, 8}, programs: [][]choice{{recvB, stop, recvB}, {fetchable, stop, fetchable}}, shared: true},
		{name: "failed fetches", budgets: []int{4}, programs: [][]choice{{recvB, stop}, {fetchable, stop, b}}, shared: true, forbidsFetch: true},
		{name: "deferred fetches", budgets: []int{4, 8}, programs: [][]choice{{irecvB, stop, irecvB}, {fetchable, stop, fetchable}}, shared: true},
		{name: "failed deferred fetches", budgets: []int{4}, programs: [][]choice{{irecvB, stop}, {fetchable, stop, b}}, shared: true, forbidsFetch: true},
		{name: "subarrays", budgets: []int{0, 8}, programs: [][]choice{{recvGapped, stop}, {slices.Concat(gapped, fetchable), stop}}, shared: true},
		{name: "two senders", budgets: []int{0, 1, 6}, programs: [][]choice{{wild, bOrAny}, {a, b}, {b}}},

		{name: "three of each", budgets: []int{0, 1, 4}, programs: [][]choice{{named, bOrAny, named}, {aOrB, aOrB, b}}, slow: true},
		{name: "probes among receives", budgets: []int{0, 4}, programs: [][]choice{{bOrAny, looks, bOrAny}, {a, b, b}}, slow: true},
		{name: "two senders and a probe", budgets: []int{0, 1}, programs: [][]choice{{wildLooks, wild}, {a, b}, {b}}, slow: true},

		{name: "three of every pattern", budgets: []int{0, 1, 2, 4, 8}, programs: [][]choice{{recv, recv, recv}, {aOrB, aOrB, aOrB}}, deep: true},
		{name: "everything", budgets: []int{0, 1, 4}, programs: [][]choice{{named, looks, recv, cancel}, {aOrB, anySize, cancel}}, deep: true},
		{name: "two senders of two", budgets: []int{0, 1, 2, 6}, programs: [][]choice{{wild, wildLooks, bOrAny}, {a, b}, {aOrB, b}}, deep: true},
	}
}

func TestExhaustiveSearch(t *testing.T) {
	for _, c := range smallCases() {
		if (c.deep || c.slow && race.Enabled) && !*deep {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			for _, budget := range c.budgets {
				s := &search{smallCase: c, budget: budget, onPath: map[uint64]bool{}, seed: maphash.MakeSeed()}
				if err := attempt(func() *world { return s.world }, func() { s.replay(); s.explore() }); err != nil {
					t.Fatalf("with %d blocks: %v", budget, err)
				}
				t.Logf("%d blocks: %d states", budget, len(s.onPath))
			}
		})
	}
}

// search is an explicit-state model checker. It visits every state of a case depth first. A machine cannot be copied,
// so the search backtracks by replaying the path.
type search struct {
	smallCase
	budget int
	world  *world
	calls  []int // by rank: how far its program has come
	path   []action
	onPath map[uint64]bool // every state seen; true while the search is below it
	seed   maphash.Seed
	state  []byte
}

func (s *search) replay() {
	budgets := make([]int, len(s.programs))
	budgets[0] = s.budget
	s.world, s.calls = newWorld(tuning{eagerLimit: 600, chunk: 1000, wantBatch: 1 + s.budget%2}, budgets...), make([]int, len(budgets))
	s.world.forbidsFetch = s.forbidsFetch
	for rank := 1; rank < len(budgets) && s.shared; rank++ {
		s.world.share(0, rank, 1) // with more words, a state would depend on the clock
	}
	for _, a := range s.path {
		s.take(a)
	}
}

func (s *search) take(a action) {
	if a.verb != doDeliver && a.verb != doAdvance && a.verb != doFetch {
		s.calls[a.rank]++
	}
	s.world.do(a)
	// A sender's Advance only writes data, and a delay there is the same as one on the wire.
	for a.rank != 0 && s.world.machines[a.rank].HasBacklog() {
		s.world.do(action{verb: doAdvance, rank: a.rank})
	}
}

func (s *search) explore() {
	state := s.fingerprint()
	above, seen := s.onPath[state]
	// Programs only go forward, so a state that recurs is a loop of frames.
	require(!above && len(s.path) < 500, "livelock: the frames never end")
	if seen {
		return
	}
	s.onPath[state] = true
	steps := s.world.pending(nil)
	if len(steps) == 0 {
		s.world.checkQuiet()
	}
	for rank, program := range s.programs {
		if s.calls[rank] < len(program) {
			for _, a := range program[s.calls[rank]] {
				a.rank = rank
				steps = append(steps, a)
			}
		}
	}
	if len(steps) == 0 {
		s.world.checkIprobe(action{verb: doIprobe, peer: 1, tag: tagB})
		s.world.checkIprobe(action{verb: doIprobe, peer: AnySource, tag: AnyTag})
		s.world.drain()
		s.world.auditEnd()
	}
	for i, a := range steps {
		if i > 0 {
			s.replay()
		}
		s.path = append(s.path, a)
		s.take(a)
		s.explore()
		s.path = s.path[:len(s.path)-1]
	}
	s.onPath[state] = false
}

func (s *search) put(values ...int) {
	for _, v := range values {
		s.state = binary.AppendVarint(s.state, int64(v))
	}
}

func (s *search) putFlags(flags ...bool) {
	bits := 0
	for _, set := range flags {
		bits *= 2
		if set {
			bits++
		}
	}
	s.put(bits)
}

const endOfList = -100

// fingerprint hashes all that the future depends on. Clock readings differ from path to path,
// so a cursor is given by the entries that it has passed, and a message's id by its place in its sender's program.
func (s *search) fingerprint() uint64 {
	w := s.world
	s.state = s.state[:0]
	s.put(s.calls...)
	for rank := 1; rank < len(w.machines); rank++ {
		s.putSender(rank)
	}
	m, c := w.machines[0], w.spaces[0].channels[0]
	for op := range c.unfinished.all(viaUnfinished) {
		s.put(int(op.state), int(op.from), int(op.tag), s.passed(op.order), op.Status.Source, op.Status.Tag, op.Status.Count)
		s.putFlags(op.background)
	}
	s.put(endOfList)
	for _, d := range m.deferred {
		s.put(int(d.peer.id), s.place(int(d.peer.id), d.id))
	}
	s.put(endOfList)
	s.putFlags(c.cacheDeclined)
	for _, q := range []*queue[declinedOffer]{&c.declinedFirst, &c.declinedLater} {
		s.put(endOfList)
		for held := range q.all(byOrder) {
			s.put(int(held.from), s.place(int(held.from), held.id))
		}
	}
	s.put(endOfList)
	for msg := range c.unexpected.all(byOrder) {
		s.put(int(msg.from), int(msg.tag), msg.size, int(msg.flags), int(msg.kind), s.place(int(msg.from), msg.id))
	}
	for _, peers := range [][]*peer{m.toQuery, m.fullyQueried, m.pool.borrowers} {
		s.put(endOfList)
		for _, p := range peers {
			s.put(int(p.id))
		}
	}
	return maphash.Bytes(s.seed, s.state)
}

// putSender describes a sender, the receiver's view of it, and the wires between the two.
func (s *search) putSender(rank int) {
	w := s.world
	for _, t := range w.sends {
		if t.rank != rank {
			continue
		}
		if t.op != nil || t.partner == nil {
			s.put(t.tag, t.size)
		}
		s.putFlags(t.op != nil, t.partner != nil, t.err != nil, t.cancelled, t.withdrawn)
		exposed := w.wires[rank][0].exposures[t.id]
		s.putFlags(t.id&BufferedID != 0, exposed != nil, exposed != nil && exposed.fetched)
		if op := t.op; op != nil {
			s.put(int(op.state), op.moved)
			s.putFlags(op.synchronous, op.cancelling, op.id != 0, op.cursor != nil)
		}
	}
	s.put(endOfList)
	if p := w.machines[rank].peers[0]; p != nil {
		s.put(int(p.limit), int(p.spent), s.place(rank, p.openOffer), int(p.undecided))
		for _, id := range w.wires[rank][0].decided {
			s.put(s.place(rank, id))
		}
		s.putFlags(p.sentStalled)
		if p.firstUnlisted != nil {
			s.put(s.place(rank, p.firstUnlisted.order))
		}
	}
	s.put(endOfList)
	if p := w.machines[0].peers[rank]; p != nil {
		s.put(int(p.granted), int(p.seen), int(p.freed), int(p.window), int(p.loan), int(w.machines[0].pool.traffic-p.lastUse))
		s.put(s.passed(p.queryCursor), s.passed(p.pendingCursor), p.listings)
		s.putFlags(p.reclaiming, p.stalled, p.unlisted, p.offered, p.pendingCursor != 0)
		if p.pendingCursor != 0 {
			s.put(p.pendingListed)
		}
		for _, k := range p.listed {
			s.put(int(k.tag))
		}
	}
	for _, link := range []*wire{&w.wires[rank][0], &w.wires[0][rank]} {
		s.put(endOfList)
		for _, piece := range link.pieces {
			f := piece.head
			s.put(int(f.Kind), int(f.Flags), int(f.Tag), int(f.Size), s.place(rank, f.ID))
			if f.Kind == Want || f.Kind == None {
				s.state = append(s.state, piece.data...)
			}
		}
	}
}

// passed counts the receiver's open entries up to a reading of its clock.
func (s *search) passed(clock uint64) (entries int) {
	for op := range s.world.spaces[0].channels[0].unfinished.all(viaUnfinished) {
		if (op.state == posted || op.state == probing) && op.order <= clock {
			entries++
		}
	}
	return entries
}

func (s *search) place(sender int, id uint64) (place int) {
	for _, t := range s.world.sends {
		if t.rank == sender {
			place++
			if id != 0 && t.id == id {
				return place
			}
		}
	}
	return 0
}
