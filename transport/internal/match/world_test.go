package match

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/strided"
)

// world is a simulated job: real machines, joined by wires that deliver only when a test says so. Every action is
// followed by all the checks of check_test.go and audit_test.go.
type world struct {
	machines  []*Machine
	wires     [][]wire // by sender, then receiver
	spaces    []*space
	dead      []bool
	finalized []bool // those of the dead that have ended in good order
	sends     []*transfer
	receives  []*transfer // and probes
	history   []action
	coverage  *coverage

	forbidsFetch bool // every fetch from a sender's own memory fails, as under Yama
}

// smallSizes make a message of a few hundred bytes use the rendezvous protocol, and fill a Want with two patterns.
var smallSizes = tuning{eagerLimit: 600, chunk: 400, wantBatch: 2}

// newWorld takes each rank's budget in blocks. Its first space is lane 0 of the world.
func newWorld(sizes tuning, budgets ...int) *world {
	n := len(budgets)
	w := &world{machines: make([]*Machine, n), wires: make([][]wire, n), dead: make([]bool, n), finalized: make([]bool, n)}
	for rank, blocks := range budgets {
		w.wires[rank] = make([]wire, n)
		w.machines[rank] = New(Config{Self: rank, Peers: n, Memory: make([]byte, blocks*blockSize), Connect: func(peer int) (Writer, uint64) {
			if w.wires[peer][rank].grantsBase {
				return w.writer(rank, peer), 0
			}
			return w.writer(rank, peer), w.machines[peer].BaseCredit()
		}})
		w.machines[rank].tuning = sizes
	}
	w.addWorldLane(0)
	return w
}

// space is one channel, as all of its members see it.
type space struct {
	lane     int
	members  []int      // peers, by rank
	channels []*Channel // by peer
}

func (w *world) addWorldLane(lane int) {
	s := &space{lane: lane}
	for peer, m := range w.machines {
		s.members, s.channels = append(s.members, peer), append(s.channels, m.World().Channel(lane))
	}
	w.spaces = append(w.spaces, s)
}

// addGroup adds a group that each member knows by a different id.
func (w *world) addGroup(peers []int, lane int) {
	s := &space{lane: lane, members: peers, channels: make([]*Channel, len(w.machines))}
	var members []Member
	for _, peer := range peers {
		for range peer {
			w.machines[peer].NewGroup().Close()
		}
		g := w.machines[peer].NewGroup()
		members, s.channels[peer] = append(members, Member{Peer: int32(peer), ID: g.ID()}), g.Channel(lane)
	}
	for _, peer := range peers {
		s.channels[peer].group.Connect(members)
	}
	w.spaces = append(w.spaces, s)
}

func (s *space) rankOf(peer int) int {
	if peer == AnySource {
		return AnySource
	}
	return slices.Index(s.members, peer)
}

// wire is a link that keeps what it takes until the test delivers it.
type wire struct {
	pieces     []piece
	flaky      *rand.Rand           // if set, the wire often refuses a frame or takes only part of a payload
	grantsBase bool                 // the base credit arrives in a Grant, instead of being known from the start
	decided    []uint64             // the words by which a sharedWire arbitrates; nil unless the two ends share memory
	exposures  map[uint64]*exposure // of a sharedWire, by id
}

type piece struct {
	head Frame // of kind 0 if the piece continues a payload
	data []byte
}

func (w *wire) Write(head *Frame, payload []byte) (int, bool) {
	return w.take(head, len(payload), func(data []byte) { copy(data, payload) })
}

func (w *wire) WritePacked(head *Frame, payload *strided.Cursor, length int) (int, bool) {
	require(length > 0, "an empty payload is packed")
	return w.take(head, length, payload.Pack)
}

// take adds a piece with up to length bytes of payload, which fill supplies.
func (w *wire) take(head *Frame, length int, fill func(data []byte)) (int, bool) {
	if w.flaky != nil && w.flaky.IntN(2) == 0 {
		length = w.flaky.IntN(length + 1)
		if w.flaky.IntN(2) == 0 || head == nil && length == 0 {
			return 0, false
		}
	}
	next := piece{data: make([]byte, length)}
	fill(next.data)
	if head != nil {
		var encoded [FrameSize]byte
		head.Encode(&encoded)
		next.head.Decode(&encoded)
	}
	w.pieces = append(w.pieces, next)
	return length, true
}

type verb string

const (
	doSend        verb = "send"
	doSsend       verb = "ssend"
	doBsend       verb = "bsend" // a buffered message if possible, and otherwise doSend
	doRecv        verb = "recv"
	doRecvNew     verb = "recvnew"
	doProbe       verb = "probe"
	doIprobe      verb = "iprobe"
	doCancel      verb = "cancel"
	doWithdraw    verb = "withdraw"
	doFailOnClose verb = "fail on close"
	doDeliver     verb = "deliver"
	doFill        verb = "fill" // deliver through Destination, if there is one
	doAdvance     verb = "advance"
	doFetch       verb = "fetch deferred"
	doWatch       verb = "watch"
	doTrim        verb = "trim"
	doClose       verb = "close"
	doCloseAll    verb = "close group"
	doDie         verb = "die"
	doFinalize    verb = "finalize"
	doNoticeEnd   verb = "notice end"
)

// action is one step by one rank. For doCancel, doWithdraw and doFailOnClose, nth picks one of the rank's operations.
// For doRecv and doProbe, an odd nth tries the fast path first.
type action struct {
	verb                              verb
	rank, peer, space, tag, size, nth int
	wide                              bool // elements of two bytes
	gaps                              bool // a doSend or doRecv is of a subarray
	defers                            bool // a receive that matches in this step leaves its fetch to doFetch
}

func (a action) elem() int {
	if a.wide {
		return 2
	}
	return 1
}

func (w *world) do(a action) {
	w.history = append(w.history, a)
	m := w.machines[a.rank]
	m.DeferFetches(a.defers)
	switch a.verb {
	case doSend, doSsend, doBsend:
		w.send(a)
	case doRecv, doRecvNew, doProbe:
		w.receive(a)
	case doIprobe:
		w.iprobe(a)
	case doCancel, doWithdraw, doFailOnClose:
		w.interfere(a)
	case doDeliver, doFill:
		w.deliver(a)
	case doAdvance:
		m.Advance()
	case doFetch:
		w.coverage.reach("a deferred fetch")
		m.FetchDeferred()
	case doWatch:
		m.SubscribeToClose()
	case doTrim:
		m.Trim(func(offset, length int) { clear(m.store.memory[offset : offset+length]) })
	case doClose:
		w.spaces[a.space].channels[a.rank].Close()
	case doCloseAll:
		w.spaces[a.space].channels[a.rank].group.Close()
	case doDie, doFinalize:
		w.finalized[a.rank] = a.verb == doFinalize
		w.die(a.rank)
	case doNoticeEnd:
		if w.finalized[a.peer] {
			m.Finalized(a.peer)
		} else {
			m.Fail(a.peer, "")
		}
	}
	w.check(a.rank)
	w.audit(a.rank)
}

func (w *world) send(a action) {
	t := &transfer{action: a, serial: len(w.sends)}
	// No two messages look alike, so that a status tells which one it describes.
	for t.size *= a.elem(); w.findSend(a.space, a.rank, a.peer, a.tag, t.count()) != nil; {
		t.size += a.elem()
	}
	t.buf = t.contents()
	w.sends = append(w.sends, t)
	s, sent := w.spaces[a.space], false
	c, buf := s.channels[a.rank], Buffer{t.buf, a.elem()}
	if a.gaps && a.verb == doSend && t.size > a.elem() {
		t.spread()
		t.op, sent = c.SendSubarray(Buffer{t.buf, a.elem()}, t.layout, s.rankOf(a.peer), a.tag), true
	}
	sent = sent || a.verb == doBsend && w.sendBuffered(t, c, s.rankOf(a.peer))
	if !sent && a.verb != doSsend {
		t.op, sent = c.TrySendEager(buf, s.rankOf(a.peer), a.tag)
	}
	if !sent {
		t.op = c.Send(buf, s.rankOf(a.peer), a.tag, a.verb == doSsend)
	} else if t.op == nil {
		t.op = c.machine.FinishedOp(c.SendStatus(buf, a.tag), nil)
	}
	t.id = cmp.Or(t.id, t.op.order)
}

func (w *world) receive(a action) {
	t := &transfer{action: a}
	w.receives = append(w.receives, t)
	s := w.spaces[a.space]
	c, source := s.channels[a.rank], s.rankOf(a.peer)
	switch a.verb {
	case doProbe:
		t.op = w.readDirect(t, c)
		if t.op == nil {
			t.op = c.Probe(1, source, a.tag)
		}
	case doRecv:
		t.buf = make([]byte, a.size)
		if a.gaps {
			t.spread()
			t.op = c.RecvSubarray(Buffer{t.buf, a.elem()}, t.layout, source, a.tag)
			return
		}
		t.op = w.readDirect(t, c)
		if t.op == nil {
			t.op = c.Recv(Buffer{t.buf, a.elem()}, nil, source, a.tag)
		}
	default:
		t.op = c.Recv(Buffer{Elem: a.elem()}, func(size int) []byte {
			t.buf = make([]byte, size)
			return t.buf
		}, source, a.tag)
	}
}

// readDirect tries the fast path by which a receive or probe reads a link itself. It returns nil if that is refused.
func (w *world) readDirect(t *transfer, c *Channel) *Op {
	s := w.spaces[t.space]
	source := s.rankOf(t.peer)
	if source == AnySource && c.CanChooseSource() {
		source = t.nth / 2 % len(s.members)
	}
	if t.nth%2 == 0 || source == AnySource {
		return nil
	}
	link := &w.wires[s.members[source]][t.rank]
	if _, ok := c.CanBypassQueue(source); !ok || len(link.pieces) == 0 {
		return nil
	}
	var status Status
	next := link.pieces[0]
	var found bool
	if t.verb == doProbe {
		found = c.TryProbeDirect(1, source, t.tag, &next.head, &status)
	} else if len(next.data) == int(next.head.PayloadSize()) {
		found = c.TryRecvDirect(Buffer{t.buf, t.elem()}, source, t.tag, &next.head, next.data, &status)
	}
	if !found {
		return nil
	}
	if t.verb == doRecv {
		link.pieces = link.pieces[1:]
	}
	w.coverage.reach(event("a direct " + t.verb))
	return c.machine.FinishedOp(status, nil)
}

// iprobe calls Iprobe, checks the result, and reports whether it found a message or an error.
func (w *world) iprobe(a action) bool {
	s := w.spaces[a.space]
	status, found, err := s.channels[a.rank].Iprobe(1, s.rankOf(a.peer), a.tag)
	if found || err != nil {
		w.checkProbe(&transfer{action: a}, status, err)
	}
	return found || err != nil
}

// unfinished returns a rank's operations that are under way.
func (w *world) unfinished(rank int) (open []*transfer) {
	for _, list := range [][]*transfer{w.sends, w.receives} {
		for _, t := range list {
			if t.rank == rank && t.op != nil {
				open = append(open, t)
			}
		}
	}
	return open
}

// interfere cancels, withdraws or marks one of a rank's unfinished operations.
func (w *world) interfere(a action) {
	open := w.unfinished(a.rank)
	if len(open) == 0 {
		return
	}
	t, m := open[a.nth%len(open)], w.machines[a.rank]
	if w.coverage != nil {
		w.coverage.interfered[interference{a.verb, t.op.state}]++
	}
	switch a.verb {
	case doCancel:
		t.cancelled = true
		m.Cancel(t.op)
	case doWithdraw:
		t.withdrawn = true
		m.Withdraw(t.op, errWithdrawn)
		require(t.op.Finished != 0, "Withdraw left an operation unfinished")
	default:
		t.failsOnClose = true
		m.FailOnPeerClose(t.op)
	}
}

func (w *world) deliver(a action) {
	link, m := &w.wires[a.peer][a.rank], w.machines[a.rank]
	next := link.pieces[0]
	link.pieces = link.pieces[1:]
	if w.coverage != nil {
		w.coverage.frames[next.head.Kind]++
	}
	var err error
	if next.head.Kind != 0 {
		err = m.Receive(a.peer, &next.head, next.data)
	} else if into := m.Destination(a.peer); into != nil && a.verb == doFill {
		require(len(into) == m.PayloadRemaining(a.peer), "the destination is not as long as the missing payload")
		m.Filled(a.peer, copy(into, next.data))
	} else {
		err = m.Continue(a.peer, next.data)
	}
	if err != nil {
		fail("%v", err)
	}
}

// die stops a rank. The frames that its links have already taken still arrive.
func (w *world) die(rank int) {
	w.dead[rank] = true
	for _, t := range w.sends {
		switch {
		case t.rank != rank:
		case t.id&BufferedID != 0:
			t.orphaned = w.isInSendQueue(t)
		default:
			t.orphaned = t.op != nil || t.withdrawn || t.cancelled || w.spaces[t.space].channels[rank].closed || t.failsOnClose
		}
	}
	for _, t := range w.unfinished(rank) {
		t.op = nil
	}
}

func (w *world) knowsDead(rank, peer int) bool {
	p := w.machines[rank].peers[peer]
	return p != nil && p.ended
}

// pending appends the steps that can happen without a call by the program. The world is quiet when there are none.
func (w *world) pending(steps []action) []action {
	for rank, m := range w.machines {
		if w.dead[rank] {
			continue
		}
		if m.HasBacklog() {
			steps = append(steps, action{verb: doAdvance, rank: rank})
		}
		if m.HasDeferredFetches() {
			steps = append(steps, action{verb: doFetch, rank: rank})
		}
		for peer := range w.machines {
			if len(w.wires[peer][rank].pieces) > 0 {
				steps = append(steps, action{verb: doDeliver, rank: rank, peer: peer})
			} else if w.dead[peer] && !w.knowsDead(rank, peer) {
				steps = append(steps, action{verb: doNoticeEnd, rank: rank, peer: peer})
			}
		}
	}
	return steps
}

// runUntilQuiet takes pending steps until none is left, and then checks that nothing hangs.
func (w *world) runUntilQuiet() {
	var steps []action
	for round := 0; ; round++ {
		steps = w.pending(steps[:0])
		if len(steps) == 0 {
			w.checkQuiet()
			return
		}
		require(round < 5000, "livelock: the frames never end")
		for _, step := range steps {
			w.do(step)
		}
	}
}

// coverage counts the frames and states that a run has reached, so that a test can check that it exercised them.
type coverage struct {
	frames     [Closed + 1]int
	interfered map[interference]int
	events     map[event]int
}

// event names something that only some programs reach.
type event string

// reach counts an event, unless the run counts nothing.
func (c *coverage) reach(e event) {
	if c != nil && c.events != nil {
		c.events[e]++
	}
}

type interference struct {
	verb  verb
	state opState
}

type violation string

func fail(format string, args ...any) { panic(violation(fmt.Sprintf(format, args...))) }

func require(holds bool, otherwise string) {
	if !holds {
		panic(violation(otherwise))
	}
}

// attempt calls run, and turns a violation or a panic of the machine into an error that lists the last steps.
func attempt(current func() *world, run func()) (err error) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		if _, ours := cause.(violation); !ours {
			cause = fmt.Sprintf("panic: %v\n%s", cause, debug.Stack())
		}
		steps, history := "", current().history
		for _, a := range history[max(0, len(history)-40):] {
			steps += fmt.Sprintf("\n\t%+v", a)
		}
		err = fmt.Errorf("violation: %v\nafter %d steps, ending with:%s", cause, len(history), steps)
	}()
	run()
	return nil
}
