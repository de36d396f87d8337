package shmlink

import (
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// All ranks of a node map one segment, and touch only the pages that they use:
//
//	segment:  | board | peer states: a word for each rank of the job | home of local rank 0 | home of local rank 1 | ...
//	home:     | card | door, then a bit for each local sender | leases | ring from rank 0 | from rank 1 | ... | notices | wide areas |
//	ring:     | cursor | slots | narrow area |
//
//	part          written by                read by
//	board, states whoever learns of an end  all
//	card          its rank, at the start    all
//	door, bits    its rank and senders      the same; no write ever waits for another
//	cursor        the ring's two ends       the same
//	leases        senders                   senders
//	slots, areas  one sender at a time      the home's rank
//	notices       its rank, and see notice  the members of a small group
//
// A rank's rings share a fixed amount of memory, so they narrow as the node grows. To make up for that,
// its busiest senders lease the wide areas. So all messages that a rank reads lie in its own home.
const (
	line = 64
	// apart keeps words with different writers out of each other's way: processors fetch lines in pairs.
	apart = 2 * line

	ringsPerHome = 1536 * size.KiB
	maxRing      = 64 * size.KiB
	minRing      = size.KiB
	maxSlots     = 256
	wideAreas    = 6
	wideArea     = 256 * size.KiB
)

type board struct {
	changes atomic.Uint32 // rises after each change to the peer states
	_       [apart - 4]byte
}

type card struct {
	bell      [bellNameSize]byte
	credit    uint64
	pid       uint64
	proof     uint64       // the address of a private copy of bell, in the rank's own memory
	processor atomic.Int64 // a hint of where it runs, and the only field that changes
	_         [apart - bellNameSize - 32]byte
}

// door is followed directly by the bits, so that one line tells a sender all.
// A set bit means that the rank polls that sender's ring.
type door struct {
	armed atomic.Uint64 // 1 if the rank must be woken for what arrives
}

type cursor struct {
	consumed    atomic.Uint32 // slots, counted from the start
	senderWaits atomic.Uint32 // set by the sender when the ring is full
	_           [line - 8]byte

	// For a direct copy; see direct.go.
	transfer    atomic.Uint64 // the offer's number, and its state
	half        atomic.Uint64
	destination atomic.Uint64 // in the receiver's memory; with length, an iovec
	length      atomic.Uint64
	_           [line - 32]byte
}

// lease says who may write to a wide area:
//
//	| 31 bits: 1 + the sender's local rank, or 0 | 1 bit: it is writing | 32 bits: its count of slots when it last stopped |
type lease struct {
	word atomic.Uint64
	_    [apart - 8]byte
}

const (
	leaseWriting = 1 << 32
	leaseShift   = 33
)

// slot is one cache line, so that a small message arrives with the stamp that announces it.
type slot struct {
	stamp  atomic.Uint32 // the number of slots written so far, with this one
	length uint32        // of the payload; with the two flags below
	head   [match.FrameSize]byte
	inline [inlineSize]byte // the payload if it fits, or else its offset in the segment
}

const (
	inlineSize = line - 8 - match.FrameSize
	hasHead    = 1 << 31
	isOffer    = 1 << 30 // inline has the address of the payload in the sender's memory
)

const (
	// NoticeGroups is how many of a rank's groups can have notices at one time.
	NoticeGroups = 1024
	// MaxNotice is the most bytes that a notice carries.
	MaxNotice = 256

	noticeSize     = 3 * apart
	noticesPerHome = NoticeGroups * 2 * noticeSize
)

// notice is a message that all members of a group read. They also write to its state, which notice.go draws.
type notice struct {
	state    atomic.Uint64
	datatype elem.Datatype
	tag      int32
	length   uint32
	payload  [MaxNotice]byte
	_        [noticeSize - MaxNotice - 24]byte
}

// geometry is where everything lies, for one size of job and node.
type geometry struct {
	locals int
	slots  int // a power of two
	ring   int
	rings  int // offset of the first ring in a home
	home   int
	homes  int // offset of the first home
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

func measure(peers, locals int) geometry {
	const page = 4 * size.KiB
	g := geometry{locals: locals, slots: maxSlots}
	g.ring = max(minRing, min(maxRing, ringsPerHome/max(locals-1, 1)/apart*apart))
	for g.slots*line > g.ring/2 {
		g.slots /= 2
	}
	g.rings = apart + roundUp(8+g.bitWords()*8, apart) + wideAreas*apart
	g.home = roundUp(g.rings+locals*g.ring, page) + noticesPerHome + wideAreas*wideArea
	g.homes = roundUp(apart+4*peers, page)
	return g
}

func (g *geometry) bitWords() int             { return (g.locals + 63) / 64 }
func (g *geometry) size() int                 { return g.homeAt(g.locals) }
func (g *geometry) homeAt(local int) int      { return g.homes + local*g.home }
func (g *geometry) doorAt(local int) int      { return g.homeAt(local) + apart }
func (g *geometry) bitsAt(local int) int      { return g.doorAt(local) + 8 }
func (g *geometry) leasesAt(local int) int    { return g.ringAt(0, local) - wideAreas*apart }
func (g *geometry) ringAt(from, to int) int   { return g.homeAt(to) + g.rings + from*g.ring }
func (g *geometry) noticesAt(local int) int   { return g.wideAt(local, wideAreas-1) - noticesPerHome }
func (g *geometry) wideAt(local, nth int) int { return g.homeAt(local+1) - (nth+1)*wideArea }

// SegmentSize returns the size of the segment for a node with so many of a job's peers.
func SegmentSize(peers, locals int) int {
	g := measure(peers, locals)
	return g.size()
}
