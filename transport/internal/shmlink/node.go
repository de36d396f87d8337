// Package shmlink is the link between the ranks of one node. It carries frames through rings in a segment that they all map.
//
// An eager payload is usually copied into the ring by the sender (writer.go) and out of it by the receiver (reader.go).
// A larger one is copied once, from buffer to buffer (transfer.go). A rank that is not polling is woken through its doorbell.
// The segment also holds the failure table and the collective slots. The caller of every method holds the engine's lock.
package shmlink

import (
	"math/bits"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/collapse"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Node is one rank's view of the segment. It implements link.Link, which documents the methods of that interface.
// A peer is a rank of the job, and a local rank is an index into the peers on this node.
type Node struct {
	layout
	segment []byte
	peers   []int   // by local rank, in rising order
	localOf []int32 // by peer: its local rank, or -1
	self    int     // local rank

	sink       link.Sink
	states     *failure.Table
	wakeFlag   *wakeFlag
	helpWord   *helpWord
	senderBits []atomic.Uint64
	placed     []placement // by local rank
	doorbell   *doorbell

	readers    []*reader            // by local rank, made on first use
	writers    []*writer            // the same
	unfenced   []*writer            // those that have published a slot with no memory barrier since; see notify.go
	exposures  *[transfers]exposure // made on first use
	sendBuffer sendBuffer
	probed     probedFrame
	collapser  collapse.Collapser
	packed     [fragmentSize]byte // a piece of a subarray on its way to a ring
	lastSender int                // the local rank that NextSender last chose

	oversubscribed bool
	shutDown       bool
	polls          uint
	lastChecked    int // the local rank at which Tick goes on
}

// Config describes a rank's place on its node.
type Config struct {
	Segment []byte // of SegmentSize, mapped by all of Locals
	Self    int
	Peers   int   // in the whole job
	Locals  []int // the peers on this node, in rising order
	// Oversubscribed says that the machine has more ranks than CPUs, so that a peer is not likely to be running.
	Oversubscribed bool
}

// Open takes this rank's place in the segment. No rank may connect to another until all have called Start.
func Open(config Config) (*Node, error) {
	n := &Node{layout: *newLayout(config.Peers, len(config.Locals)), segment: config.Segment, peers: config.Locals, oversubscribed: config.Oversubscribed}
	n.localOf = slices.Repeat([]int32{-1}, config.Peers)
	for local, peer := range n.peers {
		n.localOf[peer] = int32(local)
	}
	n.self = int(n.localOf[config.Self])
	n.states = failure.NewTable(config.Self, failure.Shared{
		States: array[atomic.Uint32](n.segment, linePair, config.Peers), Changes: &at[header](n.segment, 0).changes, Wake: n.wakeAll,
	})
	n.wakeFlag = at[wakeFlag](n.segment, n.wakeFlagAt(n.self))
	n.helpWord = at[helpWord](n.segment, n.helpWordAt(n.self))
	n.senderBits = array[atomic.Uint64](n.segment, n.bitsAt(n.self), n.bitWords())
	n.placed = array[placement](n.segment, n.placements, n.locals)
	n.readers = make([]*reader, n.locals)
	n.writers = make([]*writer, n.locals)
	n.lastChecked = n.self
	var err error
	n.doorbell, err = openDoorbell()
	return n, err
}

// Start tells the local peers how to wake this rank, and with how much credit they start.
func (n *Node) Start(host link.Host) error {
	n.sink = host.Sink
	*n.info(n.self) = rankInfo{
		doorbell: n.doorbell.name, credit: n.sink.BaseCredit(), pid: uint64(os.Getpid()),
		nameAddress: uint64(elem.Address(n.doorbell.name[:])),
	}
	return host.Wakeup.Control(unix.EPOLL_CTL_ADD, n.doorbell.fd, unix.EPOLLIN)
}

func (n *Node) info(local int) *rankInfo { return at[rankInfo](n.segment, n.regionAt(local)) }

// Serves reports whether a peer is on this node.
func (n *Node) Serves(peer int) bool { return n.localOf[peer] >= 0 }

// Connect returns the writer of the ring to a local peer.
func (n *Node) Connect(peer int) (match.Writer, uint64) {
	to := int(n.localOf[peer])
	n.writers[to] = n.newWriter(to)
	return n.writers[to], n.info(to).credit
}

// Poll reads the rings whose sender bit is set. If they have nothing, it helps a receiver to copy.
func (n *Node) Poll(done *uint64) (moved bool) {
	if n.probed.reader != nil {
		moved = n.deliverProbed(done)
	}
	for word := range n.senderBits {
		for set := n.senderBits[word].Load(); set != 0; set &= set - 1 { // sync: sender-bit
			if r := n.reader(word*64 + bits.TrailingZeros64(set)); r.ready() {
				r.drain(done)
				moved = true
			}
		}
	}
	if !moved && n.helpWord.Load() != 0 {
		moved = n.helpReceiver()
	}
	n.polls++
	if len(n.unfenced) > 0 && (!moved || n.polls%pollsPerFence == 0) {
		n.signalAfterFence()
	}
	if n.polls%pollsPerPruning == 0 && n.locals > maxLocalsWithoutPruning {
		n.pruneIdleSenders()
	}
	return moved
}

const (
	pollsPerPruning = 1024
	// Polling so few rings costs less than having their senders set their bits again.
	maxLocalsWithoutPruning = 4
)

// pruneIdleSenders clears the bit of each sender that has written nothing since the last call.
// So the cost of a poll grows with the active senders, and not with the ranks of the node.
func (n *Node) pruneIdleSenders() {
	for word := range n.senderBits {
		for set := n.senderBits[word].Load(); set != 0; set &= set - 1 {
			r, bit := n.reader(word*64+bits.TrailingZeros64(set)), set&-set
			if r.consumed == r.consumedAtPruning {
				n.senderBits[word].And(^bit)
				// A sender that still saw its bit set has published its slot by now, or will look at the bit again.
				if r.ready() {
					n.senderBits[word].Or(bit)
				}
			}
			r.consumedAtPruning = r.consumed
		}
	}
}

// Arm sets the wake flag, so that the next frame, or room in a full ring, rings the doorbell.
func (n *Node) Arm() {
	if n.wakeFlag.Load() == 0 {
		n.wakeFlag.Store(1) // sync: wake-flag
	}
}

// Disarm clears the wake flag.
func (n *Node) Disarm() {
	if n.wakeFlag.Load() != 0 {
		n.wakeFlag.Store(0)
	}
}

// Woken takes the datagram that has rung the doorbell.
func (n *Node) Woken() { n.doorbell.drain() }

// wake rings a rank's doorbell if its wake flag is set, and clears the flag. Of several callers, only one rings.
func (n *Node) wake(local int, flag *wakeFlag) {
	if flag.Load() != 0 && flag.Swap(0) != 0 { // sync: wake-flag
		n.ringDoorbell(local)
	}
}

func (n *Node) ringDoorbell(local int) { n.doorbell.ring(n.info(local).doorbell) }

// WakeSelf rings this rank's own doorbell.
func (n *Node) WakeSelf() { n.ringDoorbell(n.self) }

// RetryDoorbells rings again the doorbells for which the kernel had no room, and reports whether any are still pending.
func (n *Node) RetryDoorbells() (pending bool) { return n.doorbell.retry() }

// Shutdown keeps this rank's frames from its peers.
func (n *Node) Shutdown() {
	n.signalAfterFence()
	n.shutDown = true
}

// Close closes the doorbell, by which the local peers will know that this rank has ended.
func (n *Node) Close() {
	n.doorbell.close()
	n.collapser.Close()
}
