// Package match is the state machine that matches messages with receives, and that keeps a rank's unexpected queue
// within its memory budget. It has no I/O, clock, lock or goroutine: frames come in through [Machine.Receive] and
// leave through a [Writer]. The caller serializes all calls on a machine and on its groups, channels and operations.
//
// A message travels by one of three protocols:
//
//	Eager:       a small message is sent with its data, if the sender has credit (fastpath.go, send.go).
//	             Within a node it may be synchronous, and is then acknowledged (synchronous.go).
//	Rendezvous:  RTS, CTS, Data and FIN move the data once a receive has matched (send.go, receive.go).
//	             Within a node the receiver may fetch the data instead, with no CTS or Data (rget.go).
//	Query:       a sender without credit holds its messages, and the receiver asks for them (query.go).
//
// docs/flow-control.md gives the rules that comments here cite by number.
package match

import (
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// AnySource and AnyTag are the wildcards of a receive or probe.
const (
	AnySource = -2
	AnyTag    = -4
)

// Writer is the sending side of a link. It carries frames to one peer, in order.
type Writer interface {
	// Write sends the header head and as much of payload as fits, and returns the number of payload bytes taken. A nil
	// head continues the previous frame's payload. Write reports false if it took nothing, not even the header. It
	// must not retain its arguments or call the machine.
	Write(head *Frame, payload []byte) (taken int, ok bool)
	// WritePacked is Write for a payload that is the next length bytes of a subarray, with length > 0. It packs
	// exactly the bytes that it takes.
	WritePacked(head *Frame, payload *strided.Cursor, length int) (taken int, ok bool)
}

// Revoker is implemented by a Writer that lets the peer read a payload in place between two calls of Write, as a CMA
// (cross-memory attach) transfer does.
type Revoker interface {
	// Revoke stops the peer from reading the payload, whose memory is about to go back to the program. The next Write
	// passes a copy of the rest.
	Revoke()
}

// EagerLimiter is implemented by a Writer for which another eager limit is better than the default.
type EagerLimiter interface {
	// EagerLimit returns the size of the largest message to send eagerly.
	EagerLimit() int
}

// Config holds the parameters of a Machine. Throughout this package a peer is a rank of the whole job, and a rank is a
// number within one group.
type Config struct {
	// Self is this rank's peer number, and Peers is the size of the job.
	Self, Peers int
	// Memory holds the unexpected messages. Its length is the receive budget.
	Memory []byte
	// Connect is called on the first use of a peer. It returns the link to the peer, and the peer's BaseCredit if that
	// is already known, or else 0.
	Connect func(peer int) (link Writer, credit uint64)
	// OnPeerError, if not nil, is called just before an operation fails because of a peer. The argument dead tells a
	// peer that has failed from one that has finalized, closed the channel or withdrawn its operation.
	OnPeerError func(peer int, dead bool)
}

// Machine is one rank's side of the protocol. It is not safe for concurrent use.
type Machine struct {
	self           int32
	connect        func(peer int) (Writer, uint64)
	onPeerError    func(peer int, dead bool)
	tuning         tuning
	peers          []*peer // by peer number; nil until first use
	connected      []*peer // the peers that have a link
	store          store
	sent, received status.Traffic
	pool           creditPool

	// clock is a logical clock. It orders posted receives, arrivals, completions, sends and failures.
	clock uint64

	groups       map[GroupID]*Group
	recent       [32]*Group // a direct-mapped cache of groups, which saves most frames a map lookup
	lastGroup    GroupID
	failed       []int32 // the failed peers, in the order of their failures
	anyFinalized bool
	idle         bool  // see SetIdle
	evicted      error // see Evict

	wildcards             postedList // the posted receives and probes for AnySource
	toQuery, fullyQueried []*peer    // senders that need a query: those due a Want, and those with nothing left to ask
	stalledPeers          int        // the number of peers whose stalled flag is set
	deferFetches          bool
	deferred              []deferredFetch
	backlog               []*peer // the peers whose send queue is not empty

	awaited     []*Op  // the operations on which a caller has blocked; see pruneAwaited
	watchedUpTo uint64 // the clock at the last SubscribeToClose

	// These two caches bound the state that Iprobe keeps between calls, over all channels.
	backgroundProbes cache[*Op]
	declinedOffers   cache[*declinedOffer]

	freeOps     []*Op
	freeFrames  []*queuedFrame
	freeCursors []*strided.Cursor
	header      Frame // the header being written, kept here so that it does not escape to the heap
}

// tuning holds the sizes that tests shrink.
type tuning struct {
	eagerLimit int // the largest message that is sent eagerly, unless the link is an EagerLimiter
	chunk      int // the most payload in one Data frame, so that control frames never wait long
	wantBatch  int // how many posted receives and probes past the query cursor go into one Want
}

// peer is a machine's state for one other rank, or for its own rank as a destination.
type peer struct {
	id         int32
	link       Writer
	eagerLimit int
	arbiter    Arbiter // the link, if it is one
	fetcher    Fetcher // link, if that is one
	ended      bool    // the peer has failed or finalized
	finalized  bool    // the peer has ended without failing
	reason     string  // how the failure was detected
	// transferred counts the payload bytes that have come from the peer or have left its send queue.
	transferred uint64
	sender
	sendQueue
	creditAccount
	queryState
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
		pool:        newCreditPool(len(config.Memory)/blockSize, config.Peers),
		groups:      map[GroupID]*Group{},
	}
	m.groups[WorldID] = &Group{machine: m, size: config.Peers, rank: config.Self}
	return m
}

// peer returns the state for a peer, and connects to the peer on first use.
func (m *Machine) peer(id int32) *peer {
	if p := m.peers[id]; p != nil {
		return p
	}
	return m.connectPeer(id)
}

// connectPeer is the slow path of peer, kept apart so that peer can be inlined.
func (m *Machine) connectPeer(id int32) *peer {
	p := &peer{id: id}
	p.link, p.limit = m.connect(int(id))
	p.arbiter, _ = p.link.(Arbiter)
	p.fetcher, _ = p.link.(Fetcher)
	p.eagerLimit = m.tuning.eagerLimit
	if link, ok := p.link.(EagerLimiter); ok {
		p.eagerLimit = link.EagerLimit()
	}
	p.window, p.granted = m.pool.base, m.pool.base
	p.rendezvousSends, p.rendezvousRecvs = map[uint64]*Op{}, map[uint64]*Op{}
	m.peers[id] = p
	m.connected = append(m.connected, p)
	return p
}

// tick advances the logical clock and returns its new value.
func (m *Machine) tick() uint64 {
	m.clock++
	return m.clock
}

// Clock returns the logical clock, which changes whenever an operation finishes.
func (m *Machine) Clock() uint64 { return m.clock }

// HasBacklog reports whether Advance has any work to try.
func (m *Machine) HasBacklog() bool { return len(m.backlog)+len(m.toQuery) > 0 }

// Advance retries the frames that links had no room for, and queries one sender that is out of credit. It queries only
// one, because the first reply often makes the other queries unnecessary. It reports whether it made progress.
func (m *Machine) Advance() bool {
	queried := m.queryNextPeer()
	return m.flush() || queried
}

// Queued returns how many bytes of the budget the unexpected messages take up.
func (m *Machine) Queued() int { return m.store.blocksInUse * blockSize }

// Trim calls release for each range of Config.Memory that has been unused since the last call, so that the caller can
// return the range to the kernel.
func (m *Machine) Trim(release func(offset, length int)) { m.store.trim(release) }
