// Package match is the state machine that pairs messages with receives and keeps a rank within its budget.
// It has no I/O, clock, lock or goroutine: frames come in through Receive and leave through a Link.
// docs/flow-control.md gives the rules that comments here cite by number.
package match

import "github.com/onecopy-hpc/onecopy/transport/status"

// The wildcards.
const (
	AnySource = -2
	AnyTag    = -4
)

// Writer carries frames to one peer, in order.
type Writer interface {
	// Write takes head and as much of payload as fits. A nil head continues the previous frame's payload.
	// It reports false if it took nothing. It keeps neither argument and never calls the machine.
	Write(head *Frame, payload []byte) (taken int, ok bool)
}

// Revoker is a Link that lets the peer read a payload in place, from one Write of it to the next.
type Revoker interface {
	// Revoke ends that, since the payload's memory goes back to its owner. The next Write has a copy.
	Revoke()
}

// Config is what a Machine needs to know. A peer is a rank of the whole job.
type Config struct {
	Self, Peers int
	// Memory holds the messages that no receive has asked for. Its length is the budget.
	Memory []byte
	// Connect returns the link to a peer, on first use, and that peer's BaseCredit if it is known yet.
	Connect func(peer int) (link Writer, credit uint64)
	// OnPeerError, if not nil, is told of the peer before an operation fails because that is dead or has given up.
	OnPeerError func(peer int, dead bool)
}

// Machine is one rank's side of the protocol. It is not safe for concurrent use.
type Machine struct {
	self           int32
	connect        func(peer int) (Writer, uint64)
	onPeerError    func(peer int, dead bool)
	tuning         tuning
	peers          []*peer // nil until first use
	met            []*peer // those that are not nil
	store          store
	sent, received status.Traffic
	lender         lender

	// clock numbers posts, arrivals, completions, sends and deaths, so that they can be put in order.
	clock uint64

	groups       map[GroupID]*Group
	recent       [32]*Group // by the low bits of the id: spares most frames the map
	lastGroup    GroupID
	failed       []int32 // in the order of their deaths
	anyFinalized bool
	idle         bool  // as SetIdle has last said
	evicted      error // see Evict

	wildcards    entryList // open receives and probes from AnySource
	toAsk, quiet []*peer   // starved senders that are due a question, and those with nothing left to ask
	stalledPeers int
	backlog      []*peer // those whose outbox is not empty

	awaited     []*Op  // those for which a caller has slept; see pruneAwaited
	watchedUpTo uint64 // the clock at the last Watch

	// What Peek leaves behind, on all channels together.
	standing   cache[*Op]
	remembered cache[*heldMessage]

	spareOps     []*Op
	spareParcels []*parcel
	head         Frame // the frame being written, kept here so that it need not be allocated
}

// tuning holds the sizes that tests shrink.
type tuning struct {
	eagerLimit int // the largest message that travels whole, without waiting for its receive
	chunk      int // the most data in one frame, so that control frames never wait long
	wantBatch  int // entries past the cursor in one Want
}

// peer is all that a machine knows about one other rank, or about itself as a destination.
type peer struct {
	id        int32
	link      Writer
	gone      bool
	finalized bool   // it is gone, and has not failed
	reason    string // why it is gone
	// transferred counts the payload that has come from the peer, or left its outbox.
	transferred uint64
	sender
	outbox
	account
	inquiry
	inbound
}

// New returns a machine whose only group is the world.
func New(config Config) *Machine {
	m := &Machine{
		self:        int32(config.Self),
		connect:     config.Connect,
		onPeerError: config.OnPeerError,
		tuning:      tuning{eagerLimit: 64 << 10, chunk: 1 << 20, wantBatch: maxWantBatch},
		peers:       make([]*peer, config.Peers),
		store:       store{memory: config.Memory},
		lender:      newLender(len(config.Memory)/blockSize, config.Peers),
		groups:      map[GroupID]*Group{},
	}
	m.groups[WorldID] = &Group{machine: m, size: config.Peers, rank: config.Self}
	return m
}

func (m *Machine) peer(id int32) *peer {
	if p := m.peers[id]; p != nil {
		return p
	}
	return m.meet(id)
}

func (m *Machine) meet(id int32) *peer {
	p := &peer{id: id}
	p.link, p.limit = m.connect(int(id))
	p.window, p.granted = m.lender.base, m.lender.base
	m.peers[id], m.met = p, append(m.met, p)
	return p
}

func (m *Machine) tick() uint64 {
	m.clock++
	return m.clock
}

// Clock changes whenever an operation finishes.
func (m *Machine) Clock() uint64 { return m.clock }

// HasBacklog reports whether Advance has anything to try.
func (m *Machine) HasBacklog() bool { return len(m.backlog)+len(m.toAsk) > 0 }

// Advance retries the frames that links had no room for, and puts a question to one starved sender:
// one at a time, since the first answer often spares the rest. It reports whether anything moved.
func (m *Machine) Advance() bool {
	asked := m.askNext()
	return m.flush() || asked
}

// Queued returns the bytes of the budget that messages take up now.
func (m *Machine) Queued() int { return m.store.blocksInUse * blockSize }

// Trim passes to release the parts of the budget's memory that have lain unused since the last call.
func (m *Machine) Trim(release func(offset, length int)) { m.store.trim(release) }
