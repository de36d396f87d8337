package shmlink

import (
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// All ranks of a node map one segment. A page of it takes memory only once a rank has touched that page.
//
//	segment:  | header | peer states: a word for each rank of the job | placements | region of local rank 0 | region of local rank 1 | ...
//	region:   | rankInfo | wake flag | help word | sender bits | leases | ring from rank 0 | from rank 1 | ...
//	          ... | transfers | send buffer | collective slots | large buffers |
//	ring:     | ringControl | decisions | slots | small buffer |
//
//	part                 written by                       read by
//	header, peer states  whoever learns of an end         all
//	placements           each local rank its own          all
//	rankInfo             its rank, at the start           all
//	help word            the receivers of its transfers   the region's rank
//	wake flag, bits      the region's rank and senders    the same; no write ever waits for another
//	ringControl          the ring's two ends              the same
//	decisions            the same; see arbiter.go         the same
//	leases               senders                          senders
//	slots, buffers       one sender at a time             the region's rank
//	transfers            the region's rank and receivers  the same
//	send buffer          the region's rank                the receivers of its buffered messages
//	collective slots     its rank; see collslot.go        the members of a small group
//
// Each ring has a single producer and a single consumer, and lies in the region of its consumer.
// The rings of a region share a fixed amount of memory, so their buffers shrink as the node gets more ranks.
// To make up for that, the busiest senders lease the region's large buffers (lease.go).
const (
	cacheLine = 64
	// linePair is the distance between words that have different writers, since CPUs fetch cache lines in pairs.
	linePair = 2 * cacheLine

	ringBytesPerRegion = 1536 * size.KiB
	maxRingSize        = 64 * size.KiB
	minRingSize        = size.KiB
	maxSlots           = 256
	largeBuffers       = 6
	largeBufferSize    = 256 * size.KiB
	transfers          = 512
	sendBufferSize     = 4 * lane.MaxBuffered
)

type header struct {
	changes atomic.Uint32 // rises after each change to the peer states
	_       [linePair - 4]byte
}

// rankInfo is what a rank tells its local peers.
type rankInfo struct {
	doorbell doorbellName
	credit   uint64 // with which every sender starts
	pid      uint64
	// nameAddress is where the rank's own memory has a copy of doorbell. Reading that copy proves that pid is this rank's.
	nameAddress uint64
	_           [linePair - doorbellNameSize - 24]byte
}

// placement is where a local rank runs. The placements lie together, since reading a word in each rank's region would
// cost every reader a page table for each rank.
type placement struct {
	cpu       atomic.Uint32 // as of a recent yield
	yieldedAt atomic.Uint32 // in milliseconds of the wall clock; written only with more ranks than CPUs
}

const placementSize = 8

// wakeFlag is 1 while a rank wants its doorbell rung for the next frame. The help word and the sender bits follow it directly,
// so that a sender and a poll each read only one cache line. A set bit means that the rank polls that sender's ring.
type wakeFlag = atomic.Uint64

// helpWord is the id of a transfer whose receiver asks the rank to copy the second half, or 0.
type helpWord = atomic.Uint64

const ringControlSize = linePair

type ringControl struct {
	consumed    atomic.Uint32 // the slots that the receiver has released, counted from the start
	senderWaits atomic.Uint32 // set by the sender, to be woken when consumed rises
	_           [cacheLine - 8]byte
	transfer    transfer // for the payload of a frame; see cma.go
}

// decision is the id of the last synchronous message that was claimed or recalled, of those that share this word.
type decision = atomic.Uint64

// transfer is a payload that the receiver copies from where the sender has it. See transfer.go.
type transfer struct {
	state       atomic.Uint64 // | 56 bits: id | 8 bits: state |
	source      uint64        // an address in the sender's memory, or inSegment and an offset
	secondHalf  atomic.Uint64 // who copies the second half
	destination atomic.Uint64 // of the second half, in the receiver's memory; with length, an iovec
	length      atomic.Uint64
	shared      sharedbuf.Ref // where the receiver can map the source, or zero
}

// lease says who may write to a large buffer:
//
//	| 31 bits: 1 + the sender's local rank, or 0 | 1 bit: the sender is writing | 32 bits: its count of slots when it last stopped |
type lease struct {
	word atomic.Uint64
	_    [linePair - 8]byte
}

const (
	leaseWriting     = 1 << 32
	leaseHolderShift = 33
)

// slot is one cache line, so that a small message arrives together with the sequence number that announces it.
type slot struct {
	sequence atomic.Uint32 // the number of slots written so far, including this one
	length   uint32        // of the payload; with the flags below
	head     [match.FrameSize]byte
	inline   [inlineSize]byte // the payload or its start, or else its offset in the segment
}

const (
	inlineSize = cacheLine - 8 - match.FrameSize
	hasHead    = 1 << 31 // without it, the slot continues the payload of the one before
	isCMA      = 1 << 30 // the payload is the ring's transfer
	isSpilled  = 1 << 29 // the payload goes on in the next slots; see spill.go
)

const (
	// CollSlots is how many of a rank's groups can have a collective slot at one time.
	CollSlots = 1024

	collPostSize       = 3 * linePair
	collBytesPerRegion = CollSlots * 2 * collPostSize
)

// collPost is a message that all members of a group read. They also write to its state, which collslot.go draws.
type collPost struct {
	state    atomic.Uint64
	datatype elem.Datatype
	tag      int32
	length   uint32
	payload  [lane.MaxSlotPayload]byte
	_        [collPostSize - lane.MaxSlotPayload - 24]byte
}

// layout gives the offset of each part, for one size of job and node.
type layout struct {
	locals      int
	slots       int // in a ring; a power of two
	decisions   int // in a ring; a power of two
	ringSize    int
	firstRing   int // offset in a region
	regionSize  int
	placements  int // offset in the segment
	firstRegion int // offset in the segment
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func newLayout(peers, locals int) *layout {
	const page = 4 * size.KiB
	l := &layout{locals: locals, slots: maxSlots}
	l.ringSize = max(minRingSize, min(maxRingSize, ringBytesPerRegion/max(locals-1, 1)/linePair*linePair))
	for l.slots*cacheLine > l.ringSize/2 {
		l.slots /= 2
	}
	l.decisions = max(linePair/8, l.slots*match.MaxArbiterWords/maxSlots)
	l.firstRing = linePair + roundUp(16+l.bitWords()*8, linePair) + largeBuffers*linePair
	l.regionSize = roundUp(l.firstRing+locals*l.ringSize, page) + transfers*cacheLine + sendBufferSize + collBytesPerRegion + largeBuffers*largeBufferSize
	l.placements = roundUp(linePair+4*peers, linePair)
	l.firstRegion = roundUp(l.placements+locals*placementSize, page)
	return l
}

func (l *layout) bitWords() int                { return (l.locals + 63) / 64 }
func (l *layout) regionAt(local int) int       { return l.firstRegion + local*l.regionSize }
func (l *layout) wakeFlagAt(local int) int     { return l.regionAt(local) + linePair }
func (l *layout) helpWordAt(local int) int     { return l.wakeFlagAt(local) + 8 }
func (l *layout) bitsAt(local int) int         { return l.helpWordAt(local) + 8 }
func (l *layout) transfersAt(local int) int    { return l.sendBufferAt(local) - transfers*cacheLine }
func (l *layout) sendBufferAt(local int) int   { return l.collSlotsAt(local) - sendBufferSize }
func (l *layout) leasesAt(local int) int       { return l.ringAt(0, local) - largeBuffers*linePair }
func (l *layout) ringAt(from, to int) int      { return l.regionAt(to) + l.firstRing + from*l.ringSize }
func (l *layout) decisionsAt(from, to int) int { return l.ringAt(from, to) + ringControlSize }
func (l *layout) slotsAt(from, to int) int     { return l.decisionsAt(from, to) + 8*l.decisions }
func (l *layout) collSlotsAt(local int) int {
	return l.largeBufferAt(local, largeBuffers-1) - collBytesPerRegion
}
func (l *layout) largeBufferAt(local, nth int) int {
	return l.regionAt(local+1) - (nth+1)*largeBufferSize
}

// SegmentSize returns the size of the segment for a node with so many of a job's peers.
func SegmentSize(peers, locals int) int { return newLayout(peers, locals).regionAt(locals) }
