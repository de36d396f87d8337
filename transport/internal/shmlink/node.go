// Package shmlink carries frames between the ranks of one node, through rings in a segment that they all map.
// It also holds what they know together: which ranks of the job have ended. Nothing here is safe for concurrent use.
package shmlink

import (
	"math/bits"
	"os"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Node is one rank's view of the segment.
type Node struct {
	geometry
	segment []byte
	peers   []int   // by local rank, rising
	localOf []int32 // the reverse, for peers on this node
	self    int     // local rank

	states *failure.Table
	door   *door
	bits   []atomic.Uint64
	bell   *bell

	readers []*reader // by local rank, made on first use
	ended   bool      // this rank must write nothing more to others
	polls   uint
	patrol  int // the local rank that was checked last
}

// Config describes a rank's place on its node.
type Config struct {
	Segment []byte // of SegmentSize, mapped by all of Locals
	Self    int
	Peers   int   // in the whole job
	Locals  []int // the peers on this node, rising
}

// Open takes this rank's place in the segment. No rank may be linked to until all have opened and called Announce.
func Open(config Config) (*Node, error) {
	n := &Node{geometry: measure(config.Peers, len(config.Locals)), segment: config.Segment, peers: config.Locals}
	n.localOf = make([]int32, config.Peers)
	for local, peer := range n.peers {
		n.localOf[peer] = int32(local)
	}
	n.self = int(n.localOf[config.Self])
	n.states = failure.NewTable(config.Self, failure.Shared{
		States: array[atomic.Uint32](n.segment, apart, config.Peers), Changes: &at[board](n.segment, 0).changes, Wake: n.wakeAll,
	})
	n.door = at[door](n.segment, n.doorAt(n.self))
	n.bits = array[atomic.Uint64](n.segment, n.bitsAt(n.self), n.bitWords())
	n.readers = make([]*reader, n.locals)
	n.patrol = n.self
	var err error
	n.bell, err = openBell()
	return n, err
}

// Announce tells the other ranks how to wake this one, and with how much credit they start.
func (n *Node) Announce(credit uint64) {
	*n.card(n.self) = card{
		bell: n.bell.name, credit: credit, pid: uint64(os.Getpid()),
		proof: uint64(elem.Address(n.bell.name[:])),
	}
}

func (n *Node) card(local int) *card { return at[card](n.segment, n.homeAt(local)) }

// SetProcessor tells the others where this rank runs.
func (n *Node) SetProcessor(processor int) {
	if own := &n.card(n.self).processor; own.Load() != int64(processor) {
		own.Store(int64(processor))
	}
}

// Processor returns where a neighbour last said that it runs.
func (n *Node) Processor(peer int) int { return int(n.card(int(n.localOf[peer])).processor.Load()) }

// Link returns the link to a peer on this node, and the credit that it has announced.
func (n *Node) Link(peer int) (match.Writer, uint64) {
	to := int(n.localOf[peer])
	return n.newWriter(to), n.card(to).credit
}

// Poll gives the machine frames that have arrived, and reports whether there were any. Once *enough is not 0
// it stops where no receive is waiting: the rest is cheaper to leave in the rings until it is asked for.
func (n *Node) Poll(m *match.Machine, enough *uint64) (moved bool) {
	for word := range n.bits {
		for set := n.bits[word].Load(); set != 0; set &= set - 1 { // sync: sender-bit
			if r := n.reader(word*64 + bits.TrailingZeros64(set)); r.ready() {
				r.drain(m, enough)
				moved = true
			}
		}
	}
	if n.polls++; n.polls%pollsPerCooling == 0 {
		n.cool()
	}
	return moved
}

const (
	pollsPerCooling = 1024
	alwaysHot       = 4 // polling so few rings costs less than their senders' setting the bits again
)

// cool stops polling the rings on which nothing has come since the last time.
func (n *Node) cool() {
	if n.locals <= alwaysHot {
		return
	}
	for word := range n.bits {
		for set := n.bits[word].Load(); set != 0; set &= set - 1 {
			r, bit := n.reader(word*64+bits.TrailingZeros64(set)), set&-set
			if r.consumed == r.cooledAt {
				// A sender that still saw its bit set has stamped its slot before this.
				if n.bits[word].And(^bit); r.ready() {
					n.bits[word].Or(bit)
				}
			}
			r.cooledAt = r.consumed
		}
	}
}

// Arm asks that the next frame, or room in a full ring, ring the bell. The caller must then poll once more.
func (n *Node) Arm() {
	if n.door.armed.Load() == 0 {
		n.door.armed.Store(1) // sync: armed
	}
}

// Disarm spares senders the ringing.
func (n *Node) Disarm() { n.door.armed.Store(0) }

// wake rings a rank's bell if it has asked for that. Of several callers, one does.
func (n *Node) wake(local int, d *door) {
	if d.armed.Load() != 0 && d.armed.Swap(0) != 0 { // sync: armed
		n.ringBell(local)
	}
}

func (n *Node) ringBell(local int) { n.bell.ring(n.card(local).bell) }

// Bell returns the descriptor that becomes readable when this rank is woken.
func (n *Node) Bell() int { return n.bell.fd }

// Kick rings this rank's own bell.
func (n *Node) Kick() { n.ringBell(n.self) }

// Hush empties the bell.
func (n *Node) Hush() { n.bell.hush() }

// RingOwed rings again the bells for which the kernel had no room, and reports whether any are still owed.
func (n *Node) RingOwed() bool { return n.bell.ringOwed() }

// Close closes the bell, by which the other ranks will know that this one has ended.
func (n *Node) Close() { n.bell.close() }
